"""The language stage on a finished splat, with an empty cache, on one rank or many.

    torchrun --nproc-per-node N -m benchmarks.stage CAPTURE RUN [--threads 1] [--key-photos K]

The time is from making the stage to having the field, on the first rank. Start-up and compiling are not in it.
"""

import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TypeVar

import torch
import tyro

from perceptual_laga import compute, ranks
from perceptual_laga.language.settings import LanguageSettings
from perceptual_laga.language.stage import LanguageStage
from perceptual_laga.perceptual.settings import default_longest_side
from perceptual_laga.plugin.data import read_capture
from perceptual_laga.progress import Progress
from perceptual_laga.scene import Scene

T = TypeVar("T")


class Stopwatch(Progress):
    """Adds up each step's seconds, in place of drawing its bar."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds: dict[str, float] = defaultdict(float)

    def track(self, items: Collection[T], stage: str) -> Iterator[T]:
        start = time.perf_counter()
        yield from items
        self.seconds[stage] += time.perf_counter() - start


def time_stage(capture: Path, run: Path, settings: LanguageSettings) -> float:
    """Prints the seconds of each step, and gives those of the whole."""
    scene, watch = Scene.load(run), Stopwatch()
    device = scene.gaussians.device
    photos = read_capture(capture, default_longest_side(device.type)).photos.training()
    compute.summed_weights(scene.gaussians, small := photos.views[0].camera.within(32))
    compute.heaviest(scene.gaussians, small, 8)
    ranks.gather(None)  # All start together.
    start = time.perf_counter()
    field = LanguageStage(settings, device).build(scene.gaussians, photos, 42, watch)
    seconds = time.perf_counter() - start
    if ranks.index() == 0:
        steps = watch.seconds | {"the rest, with waiting for other ranks": seconds - sum(watch.seconds.values())}
        print("; ".join(f"{step} {spent:.1f}" for step, spent in steps.items()))
        print(f"{seconds:.1f} s on {ranks.count()} x {torch.get_num_threads()} threads, {len(field.objects)} objects")
    return seconds


def main(capture: Path, run: Path, /, threads: int = 1, key_photos: int | None = None) -> None:
    """`threads` is for each rank."""
    torch.set_num_threads(threads)
    ranks.join(compute.default_device())
    with tempfile.TemporaryDirectory() as cache:
        os.environ["PERCEPTUAL_LAGA_CACHE"] = cache
        time_stage(capture, run, LanguageSettings(key_photos=key_photos))
    ranks.leave()


if __name__ == "__main__":
    tyro.cli(main)
