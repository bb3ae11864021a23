"""What travels to the GPU machine: a scene that opens without nerfstudio, and the shapes of the pretrained models."""

import json
import shutil
import string
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import save_file
from tokenizers import Tokenizer
from tokenizers.models import BPE
from torch import Tensor

from perceptual_laga import storage
from perceptual_laga.errors import InputError
from perceptual_laga.evaluation.lpips import VGG, Lpips
from perceptual_laga.language.models.files import ModelFiles, read_tensors
from perceptual_laga.perceptual.settings import default_longest_side
from perceptual_laga.splat.capture import Capture
from perceptual_laga.splat.decoding import Shot
from perceptual_laga.splat.lens import Lens
from perceptual_laga.splat.photos import Photos
from perceptual_laga.splat.view import Frame

_SCENE = storage.Format("benchmark-scene", 1)
_LONGEST_SIDE = default_longest_side("cuda")


@dataclass(frozen=True)
class Kit:
    folder: Path

    @property
    def vgg(self) -> Path:
        """LPIPS's backbone, if it was packed."""
        return self.folder / "vgg.safetensors"

    def pack_scene(self, data: Path | None) -> None:
        """The capture in `data`, or else the demo's: undistorted, at training size and in the training frame."""
        from perceptual_laga.demo import write_capture
        from perceptual_laga.plugin.data import read_capture

        with tempfile.TemporaryDirectory() as generated:
            if data is None:
                write_capture(data := Path(generated))
            capture, shots = read_capture(data, _LONGEST_SIDE), []
            if not len(capture.photos.held_out()):
                raise InputError(f"{data} has no held-out photos to score. Choose a capture of 8 photos or more.")
            for index, view in enumerate(capture.photos.views):
                with storage.atomic(self._photo(index)) as draft:
                    photo = Image.fromarray(capture.photos.load(index).rgb.permute(1, 2, 0).numpy())
                    photo.save(draft, quality=85, subsampling=0)
                lens = {name: getattr(view.camera, name) for name in ("fx", "fy", "cx", "cy", "width", "height")}
                shots.append((lens, view.camera.world_to_camera, view.held_out))
        _SCENE.save(self.folder / "scene.pt", {"shots": shots, "points": capture.points, "colors": capture.colors})

    def capture(self) -> Capture:
        scene = _SCENE.load(self.folder / "scene.pt")
        shots = [Shot(self._photo(index), Lens(**lens), *rest) for index, (lens, *rest) in enumerate(scene["shots"])]
        return Capture(Photos.open(shots, _LONGEST_SIDE), scene["points"], scene["colors"], Frame.identity())

    def _photo(self, index: int) -> Path:
        return self.folder / "photos" / f"{index:05}.jpg"

    def lpips(self, device: torch.device) -> Lpips | None:
        """None unless the real weights were packed."""
        return Lpips(device, str(self.vgg)) if self.vgg.exists() else None

    def pack_vgg(self) -> None:
        """Only its convolutions, in half precision: 29 MB of 553."""
        tensors = read_tensors(ModelFiles(VGG).weights("model.safetensors"))
        with storage.atomic(self.vgg) as draft:
            save_file({key: value.half() for key, value in tensors.items() if key.startswith("features.")}, draft)

    def pack_model(self, role: str, name: str) -> None:
        """Its configuration and the shapes of its tensors, but not their values."""
        files = ModelFiles(name)
        shapes = {key: value.shape for key, value in read_tensors(files.weights("model.safetensors")).items()}
        with storage.atomic(self.folder / role / "shapes.json") as draft:
            draft.write_text(json.dumps(shapes), encoding="utf-8")
        shutil.copyfile(files.find("config.json"), self.folder / role / "config.json")

    def random_model(self, role: str, scratch: Path, device: torch.device) -> Path:
        """A folder that loads as the packed model does, with random weights and a tokenizer that spells."""
        folder = shutil.copytree(self.folder / role, scratch / role)
        shapes = json.loads((folder / "shapes.json").read_bytes())
        tensors = {key: _drawn(key, shape, device).to("cpu", torch.bfloat16) for key, shape in shapes.items()}
        save_file(tensors, folder / "model.safetensors")
        tokens = {token: number for number, token in enumerate(["<pad>", "<eos>", *string.printable])}
        Tokenizer(BPE(tokens, [])).save(str(folder / "tokenizer.json"))
        return folder


def _drawn(key: str, shape: list[int], device: torch.device) -> Tensor:
    """Values that keep a network's activations near one, so that its outputs still depend on its inputs."""
    if len(shape) < 2:
        return torch.full(shape, float(key.endswith("weight")))
    return torch.randn(shape, device=device) * torch.Size(shape[1:]).numel() ** -0.5
