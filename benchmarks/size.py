"""Peak memory and processor time of the installed commands, on large generated inputs.

python -m benchmarks.size photos OUT [OPTION ...]   # 300 and 3,000 photos; the options go to ns-train
python -m benchmarks.size gaussians RUN QUERY OUT   # a finished run, grown to five million Gaussians
"""

import argparse
import json
import multiprocessing
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import psutil
import torch
from PIL import Image

from benchmarks.commands import finish, launch, peak_gigabytes
from perceptual_laga import Scene
from perceptual_laga.demo import write_capture
from perceptual_laga.scene.run import SPLAT_FILE, save_language, save_splat

PHOTO_COUNTS, PHOTO_SIZE = (300, 3000), (1024, 768)
"""The largest photos that a CPU trains on by default."""
GAUSSIANS = 5_000_000


def measure(name: str, *arguments: object, cache: Path, counting: Callable[[], bool] = lambda: True) -> str:
    """Runs a command. Gives its peak memory, and the processor time that it took once `counting` was true."""
    process = launch(name, *arguments, cache=cache, stdout=sys.stderr)
    while not counting() and process.status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.1)
    before, usage = sum(process.cpu_times()[:2]), finish(process)
    seconds = usage.ru_utime + usage.ru_stime - before
    return f"{peak_gigabytes(usage):.2f} GB at the peak, {seconds:.0f} s of processor time"


def photos(out: Path, options: list[str]) -> None:
    """Each capture is links to the same 24 photos, which every link decodes and caches anew."""
    write_capture(source := out / "source", width=256, height=192)
    meta = json.loads((source / "transforms.json").read_text())
    for frame in meta["frames"]:
        Image.open(path := source / frame["file_path"]).resize(PHOTO_SIZE).save(path)
    meta = {key: value for key, value in meta.items() if not key.endswith("_filenames")}
    for count in PHOTO_COUNTS:
        (home := out / str(count)).mkdir()
        frames = [meta["frames"][number * len(meta["frames"]) // count] for number in range(count)]
        for number, frame in enumerate(frames):
            (home / f"{number:04}.jpg").hardlink_to(source / frame["file_path"])
            frames[number] = frame | {"file_path": f"{number:04}.jpg"}
        seeds = str((source / meta["ply_file_path"]).absolute())
        (home / "transforms.json").write_text(json.dumps(meta | {"frames": frames, "ply_file_path": seeds}))
        naming = ["--output-dir", out, "--experiment-name", f"{count}-run", "--timestamp", "run"]
        arguments = ["perceptual-laga", "--data", home, *naming, *options]
        splat = out / f"{count}-run/perceptual-laga/run" / SPLAT_FILE
        usage = measure("ns-train", *arguments, cache=out / f"{count}-cache", counting=splat.exists)
        print(f"{count:,} photos: {usage} in the language stage", flush=True)


def grow(run: Path, grown: Path) -> None:
    """Each Gaussian becomes many smaller ones within it, in the same objects, with harmonics of degree 3."""
    torch.manual_seed(0)
    scene = Scene.load(run, "cpu")
    rows = torch.arange(GAUSSIANS) * len(scene.gaussians) // GAUSSIANS
    many = scene.gaussians[rows]
    many.means.add_(torch.randn_like(many.means) * many.scales.amin(dim=1, keepdim=True).exp())
    many = replace(many, scales=many.scales - 1, features_rest=0.01 * torch.randn(GAUSSIANS, 15, 3))
    save_splat(grown, many, list(scene.views.values()), scene.frame)
    objects = replace(scene.field.objects, cells=scene.field.objects.cells[rows])
    save_language(grown, replace(scene.field, objects=objects))


def gaussians(run: Path, name: str, out: Path) -> None:
    # In a process of its own, since a child's peak starts from its parent's.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(grow, run, grown := out / "run").result()
    for task, arguments in {
        "query, with its export and masks": [
            "query",
            grown,
            name,
            "--export",
            out / "one.ply",
            "--masks",
            out / "masks",
        ],
        "export of all but the answer": ["export", grown, out / "rest.ply", "--remove", name],
        "export of all": ["export", grown, out / "all.ply"],
        "export of all as SPZ": ["export", grown, out / "all.spz"],
    }.items():
        print(f"{GAUSSIANS:,} Gaussians, {task}: {measure('perceptual-laga', *arguments, cache=out)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    many_photos, many_gaussians = commands.add_parser("photos"), commands.add_parser("gaussians")
    many_photos.add_argument("out", type=Path)
    many_photos.add_argument("options", nargs=argparse.REMAINDER)
    for argument, kind in (("run", Path), ("query", str), ("out", Path)):
        many_gaussians.add_argument(argument, type=kind)
    given = parser.parse_args()
    given.out.mkdir(parents=True)
    if given.command == "photos":
        photos(given.out, given.options)
    else:
        gaussians(given.run, given.query, given.out)
