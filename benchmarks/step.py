"""One training step at full size from a capture's seed points, beside OpenSplat's CPU build.

    python -m benchmarks.step CAPTURE --opensplat PATH/TO/opensplat

Both start from 3DGS's initial Gaussians, with their photos in memory, and neither densifies within so few steps.
Ours also renders and trains the sensitivity branch.
"""

import re
import subprocess
import tempfile
import time
from pathlib import Path

import torch
import tyro

from perceptual_laga.perceptual.plan import PAPER_STEPS
from perceptual_laga.perceptual.seeding import seed_parameters
from perceptual_laga.perceptual.settings import ReconstructionSettings
from perceptual_laga.perceptual.training import Reconstruction
from perceptual_laga.plugin.data import read_capture
from perceptual_laga.splat.capture import Capture

WARM_UP = 5


def ours(capture: Capture, steps: int, sh_degree_interval: int) -> float:
    settings = ReconstructionSettings(
        max_gaussians=len(capture.points),
        sh_degree_interval=sh_degree_interval,
        num_downscales=0,
        initial_scale=1.0,
        initial_opacity=0.1,
    )
    params = seed_parameters(capture, settings, torch.device("cpu"), seed=0)
    run = Reconstruction(params, capture.photos.training(), settings, PAPER_STEPS, seed=0)
    for index, view in enumerate(run.photos.views):
        run.maps.at(index, view.camera)
    for _ in range(WARM_UP):
        run.step()
    start = time.perf_counter()
    for _ in range(steps):
        run.step()
    return (time.perf_counter() - start) / steps


def theirs(binary: Path, capture: Path, steps: int, sh_degree_interval: int) -> float:
    """Timed by the line that it prints at each step."""
    with tempfile.TemporaryDirectory() as folder:
        command = [binary.resolve(), capture.resolve(), "--cpu", "-n", WARM_UP + steps, "-o", Path(folder, "out.ply")]
        command += ["--sh-degree-interval", sh_degree_interval, "--densify-until", PAPER_STEPS // 2]
        with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True, cwd=folder) as process:
            times = [time.perf_counter() for line in process.stdout or () if re.match(r"Step \d+:", line)]
    if process.returncode or len(times) != WARM_UP + steps:
        raise SystemExit(f"OpenSplat ended with status {process.returncode} after {len(times)} steps.")
    return (times[-1] - times[WARM_UP - 1]) / steps


def main(capture: Path, /, opensplat: Path, steps: int = 40) -> None:
    """Prints mean wall times with no higher harmonics, as in the first steps, and with all of them."""
    read = read_capture(capture, longest_side=2**14)
    camera = read.photos.views[0].camera
    print(f"{len(read.points):,} Gaussians, {camera.width}x{camera.height} pixels, {torch.get_num_threads()} threads")
    for degree, interval in ((0, 1000), (3, 1)):
        peer, own = theirs(opensplat, capture, steps, interval), ours(read, steps, interval)
        print(f"SH degree {degree}: OpenSplat {1000 * peer:.0f} ms, ours {1000 * own:.1f} ms, {peer / own:.1f}x faster")


if __name__ == "__main__":
    tyro.cli(main)
