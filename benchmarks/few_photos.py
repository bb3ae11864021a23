"""Co-regularisation and Perceptual-GS, each on and off, on a few of a capture's photos.

    python -m benchmarks.few_photos CAPTURE --photos 12 24

The seed points come from all the photos, so they are thinned in the same proportion, as fewer photos would find. Some
of those left lie where the few photos could not have placed them, which flatters every row.
"""

from dataclasses import replace
from pathlib import Path

import torch
import tyro

from benchmarks.harness import Scorer, Table, finish, start, without_perception
from perceptual_laga import compute
from perceptual_laga.evaluation.lpips import Lpips
from perceptual_laga.evaluation.report import evaluate
from perceptual_laga.language.settings import LanguageSettings
from perceptual_laga.language.stage import LanguageStage
from perceptual_laga.perceptual.settings import ReconstructionSettings, default_longest_side, default_steps
from perceptual_laga.plugin.data import read_capture
from perceptual_laga.progress import Progress
from perceptual_laga.scene import Scene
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
    queries: bool = False,
) -> None:
    """Prints a table for each number of photos. Options left out are the device's defaults.

    With `queries`, the last row's splat gets language from the same few photos, and is scored on the capture's labels.
    """
    device = compute.default_device()
    whole = read_capture(capture, longest_side or default_longest_side(device.type))
    for count in photos:
        table = Table(f"{count} photos", Scorer(whole.photos, device, Lpips(device)))
        sparse = few(whole, count)
        for name, settings in ROWS.items():
            settings = replace(settings, max_gaussians=budget)
            table.train(name, run := start(sparse, settings, steps or default_steps(device.type), device))
        if queries:
            field = LanguageStage(LanguageSettings(), device).build(
                gaussians := finish(run), run.photos, 42, Progress()
            )
            scene = Scene(gaussians, whole.photos.views, whole.frame, field)
            print(f"mIoU, 3D occluded: {evaluate(scene, capture).metrics()['miou']:.1f}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
