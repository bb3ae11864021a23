"""Tests and measures the CUDA path. `pack` needs the whole project; `run` needs no network and no nerfstudio."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
import traceback
from argparse import ArgumentParser
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from benchmarks.gpu import kernels, schedule, stock, training
from benchmarks.gpu.kit import Kit
from benchmarks.gpu.language import time_language
from benchmarks.harness import Scorer, start
from benchmarks.measuring import now, report
from perceptual_laga import compute
from perceptual_laga.errors import InputError
from perceptual_laga.language.settings import LanguageSettings
from perceptual_laga.perceptual.plan import gaussian_budget
from perceptual_laga.perceptual.settings import ReconstructionSettings, default_longest_side
from perceptual_laga.splat.capture import Capture

ROOT = Path(__file__).parents[2]
_ROLES = ("segmenter", "encoder")
_START_AND_LANGUAGE_SECONDS, _MOST_TEST_SECONDS = 130, 120


@dataclass(frozen=True)
class Size:
    """How large each part is."""

    stock_steps: int
    schedule_steps: int
    most_gaussians: int
    longest_side: int
    language: LanguageSettings = field(default_factory=LanguageSettings)


SIZES = {
    "cuda": Size(stock.STEPS, 300, gaussian_budget(ReconstructionSettings(), "cuda"), default_longest_side("cuda")),
    "cpu": Size(4, 30, 8000, 128, LanguageSettings(key_photos=3, point_grid=2, follow_objects=False)),
}


def parser() -> ArgumentParser:
    main = ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    commands = main.add_subparsers(dest="command", required=True)
    add = commands.add_parser("pack", help=pack.__doc__).add_argument
    add("kit", type=Path, help="the folder to write")
    add("--data", type=Path, help="a capture (default: the demo's scene, generated now)")
    add("--lpips", action="store_true", help="also pack VGG's weights, without which there is no LPIPS")
    for role in _ROLES:
        add(f"--{role}", default=getattr(LanguageSettings(), role), help="its architecture (default: %(default)s)")
    add = commands.add_parser("run", help=run.__doc__).add_argument
    add("kit", type=Path, help="the folder that `pack` wrote")
    add("--device", choices=SIZES, default="cuda", help="cpu is a rehearsal at toy size, whose figures mean nothing")
    add("--minutes", type=float, default=10, help="splatfacto trains for fewer steps if need be (default: %(default)s)")
    add("--pretrained", action="store_true", help="use the default models' real weights, from the hub or its cache")
    return main


def pack(kit: Path, data: Path | None, lpips: bool, **models: str) -> None:
    """Gather what the GPU machine needs."""
    packed = Kit(kit)
    packed.pack_scene(data)
    for role, name in models.items():
        packed.pack_model(role, name)
    if lpips:
        packed.pack_vgg()
    print(f"{kit} holds {sum(path.stat().st_size for path in kit.rglob('*')) / 2**20:.1f} MiB.")


def run(kit: Path, device: str, minutes: float, pretrained: bool) -> None:
    """Print every figure, each beside its target. The status is 1 if a part fails, but not for a missed target."""
    deadline = time.perf_counter() + 60 * minutes - _START_AND_LANGUAGE_SECONDS
    packed, size, where, failed = Kit(kit), SIZES[device], torch.device(device), []

    @contextlib.contextmanager
    def part(name: str) -> Iterator[None]:
        """Time on a GPU is scarce, so one fault does not hide the next."""
        try:
            yield
        except Exception:
            traceback.print_exc()
            report(name, "FAILED")
            failed.append(name)

    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        capture, gaussians = packed.capture(), None
        if device == "cpu":
            stack.enter_context(kernels.standing_in())
        _prepare(capture, where)
        scorer = Scorer(capture.photos, where, packed.lpips(where))
        if not packed.vgg.exists():
            report("LPIPS", "not measured: it needs VGG's real weights. Pack with --lpips.")
        with part("CUDA tests"):
            _test()
        with part("Densification"):
            gaussians = schedule.cross_densification(capture, scorer, size.schedule_steps)
        with part("Depth reinitialisation"):
            schedule.cross_reinitialization(capture, scorer, size.schedule_steps)
        with part("The limits"):
            schedule.at_the_limits(capture, where, size.schedule_steps // 3, size.most_gaussians, size.longest_side)
        with part("Beside splatfacto"):
            gaussians = training.race(capture, scorer, size.stock_steps, deadline)
        with part("Language stage"):
            if gaussians is None:
                raise RuntimeError("No run left a splat.")
            settings = size.language
            if not pretrained:
                segmenter, encoder = (str(packed.random_model(role, Path(scratch), where)) for role in _ROLES)
                settings = replace(settings, segmenter=segmenter, encoder=encoder)
            time_language(gaussians, capture.photos.training(), settings, pretrained)
    if failed:
        raise SystemExit(f"Failed: {', '.join(failed)}.")


def _prepare(capture: Capture, device: torch.device) -> None:
    """Builds gsplat, and meanwhile compiles the CPU's renderer, which the tests compare it with."""
    began, camera = time.perf_counter(), capture.photos.views[0].camera
    with ThreadPoolExecutor(1) as pool:
        built = pool.submit(compute.require, device)
        start(capture, ReconstructionSettings(max_gaussians=100), 2, torch.device("cpu")).step()
        built.result()
    name = torch.cuda.get_device_name() if device.type == "cuda" else "the CPU, at toy size: the figures mean nothing"
    report("Device", f"{name}; torch {torch.__version__}")
    report("Scene", f"{len(capture.photos)} photos of {camera.width}x{camera.height}, {len(capture.points):,} points")
    report("Building the kernels", f"{now() - began:.0f} s")


def _test() -> None:
    # Only these tests need neither nerfstudio nor the pretrained models. Other packages' plugins are kept out.
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "tests/compute"]
    command += ["-k", "(cuda or back_ends) and not test_cuda_logic"]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=_MOST_TEST_SECONDS
    )
    if done.returncode:
        raise RuntimeError((done.stdout + done.stderr)[-4000:])
    report("CUDA tests", done.stdout.splitlines()[-1])


if __name__ == "__main__":
    arguments = vars(parser().parse_args())
    try:
        {"pack": pack, "run": run}[arguments.pop("command")](**arguments)  # type: ignore[operator]
    except InputError as error:
        raise SystemExit(f"Error: {error}") from error
