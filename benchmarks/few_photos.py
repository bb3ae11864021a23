"""Co-regularisation and Perceptual-GS, each on and off, on a few of a capture's photos.

    python -m benchmarks.few_photos CAPTURE --photos 12 24

The seed points come from all the photos, so they are thinned in the same proportion, as fewer photos would find.
"""

from dataclasses import replace
from pathlib import Path

import torch
import tyro

from benchmarks.harness import Scorer, Table, start, without_perception
from perceptual_laga import compute
from perceptual_laga.evaluation.lpips import Lpips
from perceptual_laga.perceptual.settings import ReconstructionSettings, default_longest_side, default_steps
from perceptual_laga.plugin.data import read_capture
from perceptual_laga.splat.capture import Capture

PERCEPTUAL = ReconstructionSettings(co_regularize=False)
PLAIN = without_perception(PERCEPTUAL)
ROWS = {
    "plain": PLAIN,
    "perceptual": PERCEPTUAL,
    "co-regularised": replace(PLAIN, co_regularize=True),
    "both": replace(PERCEPTUAL, co_regularize=True),
}


def few(capture: Capture, count: int) -> Capture:
    """With `count` training photos, evenly spread through the list, and all that are held out."""
    views = capture.photos.views
    training = [index for index, view in enumerate(views) if not view.held_out]
    chosen = {training[place * len(training) // count] for place in range(count)}
    photos = capture.photos.subset(index for index, view in enumerate(views) if view.held_out or index in chosen)
    order = torch.randperm(len(capture.points), generator=torch.Generator().manual_seed(0))
    rows = order[: len(order) * count // len(training)]
    return replace(capture, photos=photos, points=capture.points[rows], colors=capture.colors[rows])


def main(
    capture: Path,
    /,
    photos: tuple[int, ...] = (12, 24),
    steps: int | None = None,
    longest_side: int | None = None,
    budget: int | None = None,
) -> None:
    """Prints a table for each number of photos. Options left out are the device's defaults."""
    device = compute.default_device()
    whole = read_capture(capture, longest_side or default_longest_side(device.type))
    for count in photos:
        table = Table(f"{count} photos", Scorer(whole.photos, device, Lpips(device)))
        for name, settings in ROWS.items():
            settings = replace(settings, max_gaussians=budget)
            table.train(name, start(few(whole, count), settings, steps or default_steps(device.type), device))


if __name__ == "__main__":
    tyro.cli(main)
