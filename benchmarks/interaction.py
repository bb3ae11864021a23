"""How long a user waits on a finished run.

python benchmarks/interaction.py RUN
"""

import statistics
import subprocess
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import torch
import tyro

from perceptual_laga.scene import Scene

TEXTS = ["a chair", "something red", "the floor", "a soft toy", "a drink", "paper", "a small thing", "wood", "food"]


def report(name: str, actions: Iterable[Callable[[], object]]) -> None:
    """The first action only warms up."""
    seconds = []
    for action in actions:
        start = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - start)
    print(f"{name}: median {1000 * statistics.median(seconds[1:]):.0f} ms, worst {1000 * max(seconds[1:]):.0f} ms")


def main(run: Path, /) -> None:
    command = [str(Path(sysconfig.get_path("scripts"), "perceptual-laga")), "query", str(run), TEXTS[0]]
    report("perceptual-laga query, a new process", [partial(subprocess.run, command, stdout=subprocess.DEVNULL)] * 4)

    scene = Scene.load(run)
    view, found = next(iter(scene.views.values())), scene.query(TEXTS[0], strictness=0)
    camera, places = view.camera, [tenth / 10 for tenth in range(1, 10)]
    report("A new text", [partial(scene.query, text) for text in TEXTS])
    report("A click", [partial(scene.at_pixel, camera, x * camera.width, x * camera.height) for x in places])
    report("A move of the slider", [partial(found.with_strictness, strictness) for strictness in places])
    report(f"A highlighted frame of {camera.width}x{camera.height}", [partial(found.render, camera, "highlight")] * 9)

    objects = scene.field.objects
    membership = sum(tensor.nbytes for tensor in vars(objects).values()) / len(scene.gaussians)
    print(
        f"The field has {len(objects)} objects in {membership:.2f} bytes for each of {len(scene.gaussians):,} Gaussians"
    )

    million = Scene(scene.gaussians[torch.arange(10**6) % len(scene.gaussians)], [view], scene.frame)
    with tempfile.TemporaryDirectory() as folder:
        report("Exporting a million Gaussians", [partial(million.all.export, Path(folder, "all.ply"))] * 4)


if __name__ == "__main__":
    tyro.cli(main)
