"""A whole run against what its peers would take, each timed on a little of its work and multiplied.

    python -m benchmarks.whole_run capture CAPTURE OUT
    python -m benchmarks.peers CAPTURE OUT

Where the sample leaves a doubt, the peer has the benefit of it.
"""

import json
import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import tyro
from PIL import Image
from segment_anything import SamAutomaticMaskGenerator, build_sam_vit_b
from segment_anything.utils.amg import build_point_grid

from benchmarks.stage import time_stage
from perceptual_laga import compute
from perceptual_laga.language.models import load_encoder
from perceptual_laga.language.models.files import ModelFiles, read_tensors
from perceptual_laga.language.models.segmenter import original_names
from perceptual_laga.language.settings import LanguageSettings
from perceptual_laga.plugin.data import read_capture
from perceptual_laga.scene import Scene

PAPER_POINTS, PAPER_RENDERS, PAPER_CHANNELS = 32**2, 30_000, 32


def seconds_of(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def stock_masks(photo: Path, side: int) -> tuple[float, int]:
    """The stock ViT-B generator's seconds for a photo, from a coarser grid, and the masks that that grid finds."""
    model, weights = build_sam_vit_b(), ModelFiles("facebook/sam-vit-base").weights("model.safetensors")
    tensors = original_names(read_tensors(weights))
    model.load_state_dict({key: tensors.get(key, value) for key, value in model.state_dict().items()})
    marks: list[float] = []
    model.image_encoder.register_forward_hook(lambda *_: marks.append(time.perf_counter()))
    generator = SamAutomaticMaskGenerator(model, points_per_side=None, point_grids=[build_point_grid(side)])
    pixels, start = np.array(Image.open(photo).convert("RGB")), time.perf_counter()
    masks = generator.generate(pixels)
    encoding, decoding = marks[0] - start, time.perf_counter() - marks[0]
    print(f"Stock ViT-B: encoder {encoding:.1f} s; {decoding:.1f} s and {len(masks)} masks for {side**2} points")
    return encoding + decoding * PAPER_POINTS / side**2, len(masks)


def seconds_a_crop() -> float:
    """With our own encoder, at its best."""
    encoder = load_encoder(LanguageSettings().encoder, "cpu")
    crops = torch.rand(8, 3, encoder.size, encoder.size)
    return min(seconds_of(lambda: encoder.images(crops)) for _ in range(3)) / len(crops)


def seconds_a_render(scene: Scene, renders: int) -> float:
    """Of affinity features, forward and backward, with no loss and no optimiser."""
    features = torch.randn(len(scene.gaussians), PAPER_CHANNELS, requires_grad=True)
    cameras = [view.camera for view in scene.views.values()]

    def render(index: int) -> object:
        image = compute.render(scene.gaussians, cameras[index % len(cameras)], color=False, extra=features).image
        return torch.autograd.grad(image, features, image.detach())

    render(0)
    return seconds_of(lambda: [render(index) for index in range(renders)]) / renders


def main(capture: Path, out: Path, /, side: int = 8, renders: int = 100) -> None:
    """The stock decoder is timed on `side` x `side` points of its 32 x 32. Everything runs on the CPU."""
    ours, (splat,) = json.loads((out / "seconds.json").read_text()), out.glob("*/*/*/splat.pt")
    scene = Scene.load(splat.parent, "cpu")
    # With the masks and embeddings cached, what is left holds all the grouping, and the choice of key photos too.
    os.environ["PERCEPTUAL_LAGA_CACHE"] = str(out / "cache")
    grouping = time_stage(capture, splat.parent, LanguageSettings())
    masking, masks = stock_masks(read_capture(capture, 1024).photos.path(0), side)
    photos, embedding, render = len(scene.views), masks * seconds_a_crop(), seconds_a_render(scene, renders)
    rows = {
        f"Photos to answers, against stock masks of {photos} photos": (ours["all"], photos * masking),
        f"Language, against those and {masks} crops a photo": (ours["language"], photos * (masking + embedding)),
        f"Grouping, against {PAPER_RENDERS:,} renders of {1000 * render:.0f} ms": (grouping, PAPER_RENDERS * render),
    }
    print("| | Ours | Peer | |\n|---|---|---|---|")
    for name, (own, peer) in rows.items():
        print(f"| {name} | {own:.0f} s | {peer:,.0f} s | {peer / own:.0f}x |")


if __name__ == "__main__":
    tyro.cli(main)
