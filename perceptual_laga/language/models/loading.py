"""Tells which family a model belongs to, and imports another package only for a family that needs it."""

import contextlib
from collections.abc import Iterator

import torch

from perceptual_laga.errors import InputError
from perceptual_laga.language.models.encoder import Encoder
from perceptual_laga.language.models.files import ModelFiles, read_config
from perceptual_laga.language.models.sam2 import Sam2
from perceptual_laga.language.models.segmenter import Segmenter
from perceptual_laga.language.models.siglip import Siglip


def load_segmenter(name: str, device: torch.device | str) -> Segmenter:
    """SAM or SAM 2, by hub name or path. Downloads and checks the files; the network is built at first use."""
    files = ModelFiles(name)
    original = files.named_weights is not None and files.named_weights.suffix != ".safetensors"
    config = {"model_type": "sam"} if original else read_config(files.find("config.json"))
    if config.get("model_type") == "sam":
        with _importing("segment-anything", name):
            from perceptual_laga.language.models.sam import Sam
        return Sam(files.weights("model.safetensors"), config, torch.device(device))
    if config.get("model_type") in ("sam2", "sam2_video"):
        return Sam2(files.weights("model.safetensors"), config, torch.device(device))
    raise InputError(f"The model {name} is neither SAM nor SAM 2. Choose one such as facebook/sam2.1-hiera-tiny.")


def load_encoder(name: str, device: torch.device | str) -> Encoder:
    """SigLIP 2 or CLIP, by hub name or path. Downloads and checks the files; each tower is built at its first use."""
    files = ModelFiles(name)
    config = read_config(files.find("open_clip_config.json", "config.json"))
    if config.get("model_type") == "siglip":
        return Siglip(files, config, torch.device(device))
    if "model_cfg" in config or config.get("model_type") == "clip":
        with _importing("open_clip_torch", name):
            from perceptual_laga.language.models.clip import Clip
        return Clip(files, torch.device(device))
    raise InputError(
        f"The model {name} is neither SigLIP 2 at a fixed resolution nor CLIP in open_clip's format. "
        "Choose one such as google/siglip2-base-patch16-224."
    )


@contextlib.contextmanager
def _importing(package: str, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A broken installation can raise anything.
        raise InputError(
            f"The model {name} needs {package}, which cannot be imported ({error}). Run: pip install {package}"
        ) from error
