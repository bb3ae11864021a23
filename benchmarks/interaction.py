"""How long a user waits on a finished run, through every interface.

    python -m benchmarks.interaction RUN [--labels DIR] [--only WORD ...]

Cold is a new process, to the end of its work. Warm is the same work again in that process, so the difference is
start-up. The kernels are compiled already, and the viewer is timed without a browser.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import torch
import tyro

from perceptual_laga.scene import Scene
from perceptual_laga.scene.run import folder_of

TEXTS = ["a chair", "something red", "the floor", "a soft toy", "a drink", "paper", "a small thing", "wood", "food"]

TWICE = """
import os, sys, time
code, log, space = compile(sys.argv[1], "action", "exec"), sys.argv[2], {}
for _ in range(2):
    exec(code, space)
    with open(log, "a") as file:
        print(time.time(), file=file)
os._exit(0)
"""
COMMAND = """
import sys
from importlib.metadata import entry_points
sys.argv = {!r}
assert not entry_points(group="console_scripts")[sys.argv[0]].load()()
"""


def actions(run: Path, labels: Path | None, text: str, out: Path) -> dict[str, str]:
    """Python for each, by name."""
    config = "--load-config", run / "config.yml"
    path = "--interpolation-steps", 10, "--output-path", out / "path.mp4"
    lines: dict[str, list[object]] = {
        "query": ["perceptual-laga", "query", run, text],
        "query --masks": ["perceptual-laga", "query", run, text, "--masks", out / "masks"],
        "objects": ["perceptual-laga", "objects", run],
        "export --remove": ["perceptual-laga", "export", run, out / "rest.ply", "--remove", text],
        "render, a still": ["perceptual-laga", "render", run, "--query", text, out / "still.png"],
        "render, 30 frames": ["perceptual-laga", "render", run, "--query", text, out / "orbit.mp4", "--seconds", 1],
        "analyze": ["perceptual-laga", "analyze", run, out / "analysis"],
        "ns-eval": ["ns-eval", *config, "--output-path", out / "eval.json"],
        "ns-render interpolate": ["ns-render", "interpolate", *config, *path],
        "ns-export gaussian-splat": ["ns-export", "gaussian-splat", *config, "--output-dir", out],
    }
    if labels:
        lines["eval"] = ["perceptual-laga", "eval", run, "--labels", labels, "--sheet", out / "sheet.png"]
    load = f"from perceptual_laga import Scene; scene = Scene.load({str(run)!r})\n"
    viewer = "from pathlib import Path; from perceptual_laga.plugin.viewer.standalone import start\n"
    viewer += f"start(Path({str(run)!r}), '127.0.0.1', 7007)\n"
    return {name: COMMAND.format(list(map(str, line))) for name, line in lines.items()} | {
        "API, a query and its mask": f"{load}scene.query({text!r}).mask(scene.photo_names[0])",
        "view, to its address": viewer,
        "view, to a first answer": f"{viewer}{load}scene.query({text!r}).render(scene.photo_names[0])",
    }


def cold_and_warm(action: str, log: Path) -> tuple[float, float]:
    start = time.time()
    done = subprocess.run([sys.executable, "-c", TWICE, action, log], stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise SystemExit(done.stderr.decode())
    first, second = map(float, log.read_text().split()[-2:])
    return first - start, second - first


def report(name: str, actions: Iterable[Callable[[], object]]) -> None:
    """The first action only warms up."""
    seconds = []
    for action in actions:
        start = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - start)
    print(f"{name}: median {1000 * statistics.median(seconds[1:]):.0f} ms, worst {1000 * max(seconds[1:]):.0f} ms")


def main(run: Path, /, labels: Path | None = None, only: tuple[str, ...] = ()) -> None:
    """With `only`, just the rows whose names start with one of those words; "live" names the last few together."""
    scene = Scene.load(run)
    text = next(each.name for each in scene.objects if scene.query(each.name))
    print("| | Cold | Warm |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as out:
        for name, action in actions(folder_of(run), labels, text, Path(out)).items():
            if name.startswith(only or ""):
                cold, warm = cold_and_warm(action, Path(out, "times"))
                print(f"| {name} | {cold:.1f} s | {warm:.1f} s |", flush=True)
    if "live".startswith(only or ""):
        live(scene)


def live(scene: Scene) -> None:
    """What is done again and again in a scene that is open."""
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
