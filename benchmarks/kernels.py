"""Where a training step's time goes on a CPU, how near blending is to the arithmetic limit, and how it all scales.

    python -m benchmarks.kernels CAPTURE RUN

For AVX2 on a processor that has more, set
NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma ATEN_CPU_CAPABILITY=avx2.
"""

import resource
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numba
import numpy as np
import psutil
import torch
import tyro

from benchmarks.commands import peak_gigabytes
from benchmarks.harness import enlarged
from perceptual_laga.compute.cpu.lanes import LANES, full, load, store
from perceptual_laga.perceptual.plan import PAPER_STEPS
from perceptual_laga.perceptual.settings import ReconstructionSettings, default_longest_side
from perceptual_laga.perceptual.training import Reconstruction
from perceptual_laga.plugin.data import read_capture
from perceptual_laga.scene import Scene

MULTIPLIES = {"blend": 15, "blend_backward": 26}
"""The vector multiplications, fused with an addition or not, that each kernel's inner loop spends on a block."""


def warm_run(capture: Path, run: Path, copies: int = 1, zoom: float = 1) -> Reconstruction:
    """Carries on from a finished splat, with all harmonics and both branches, before any densification."""
    photos = enlarged(read_capture(capture, default_longest_side("cpu")).photos, zoom)
    gaussians = Scene.load(run, "cpu").gaussians.map(lambda tensor: tensor.repeat_interleave(copies, dim=0))
    # Together the copies are as opaque as the original, or pixels would end early.
    gaussians = replace(gaussians, opacities=(1 - (-gaussians.opacities).sigmoid() ** (1 / copies)).logit(1e-6))
    params = torch.nn.ParameterDict(gaussians.tensors() | {"sensitivities": torch.zeros(len(gaussians), 1)})
    settings = ReconstructionSettings(num_downscales=0, sh_degree_interval=1)
    training = Reconstruction(params, photos, settings, PAPER_STEPS, seed=0)
    seconds_a_step(training, epochs=1)
    return training


def seconds_a_step(training: Reconstruction, epochs: int) -> float:
    start, steps = time.perf_counter(), epochs * len(training.photos)
    for _ in range(steps):
        training.step()
    return (time.perf_counter() - start) / steps


@numba.njit
def _multiply_add(numbers: Any, rounds: int) -> None:
    """Ten chains that do not wait for each other. Only AVX-512 has the registers for them, and so the true peak."""
    x, half = load(numbers, 0), full(0.5)
    a, b, c, d, e, f, g, h, i, j = x, x + 1, x + 2, x + 3, x + 4, x + 5, x + 6, x + 7, x + 8, x + 9
    for _ in range(rounds):
        a, b, c, d, e = a * half + x, b * half + x, c * half + x, d * half + x, e * half + x
        f, g, h, i, j = f * half + x, g * half + x, h * half + x, i * half + x, j * half + x
    store(numbers, 0, a + b + c + d + e + f + g + h + i + j)


def peak_rate() -> float:
    """Vector multiply-adds a second, on one core."""
    numbers, rounds = np.ones(LANES, np.float32), 10**8
    _multiply_add(numbers, 1)
    start = time.perf_counter()
    _multiply_add(numbers, rounds)
    return 10 * rounds / (time.perf_counter() - start)


def profile(training: Reconstruction) -> None:
    spent: Counter[str] = Counter()

    def timing(name: str, kernel: Callable[..., None]) -> Callable[..., None]:
        def timed(*arguments: Any) -> None:
            start = time.perf_counter_ns()
            kernel(*arguments)
            spent[name] += time.perf_counter_ns() - start
            if name == "blend":
                spent["blocks"] += int(np.bitwise_count(arguments[-1].view(np.uint64)).sum())

        return timed

    for part in ("render", "binning", "loss", "adam"):
        module = sys.modules[f"perceptual_laga.compute.cpu.{part}"]
        for name, kernel in list(vars(module).items()):
            if getattr(kernel, "__qualname__", "").startswith("parallel."):
                setattr(module, name, timing(name, kernel))
    peak, steps = peak_rate(), 4 * len(training.photos)
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    for threads in sorted({1, torch.get_num_threads()}):
        torch.set_num_threads(threads)
        spent.clear()
        whole, blocks = 1000 * seconds_a_step(training, epochs=4), spent.pop("blocks")
        parts = {name: nanoseconds / steps / 1e6 for name, nanoseconds in spent.items()}
        listed = ", ".join(f"{name.strip('_')} {ms:.1f}" for name, ms in parts.items())
        print(f"{threads} threads: {whole:.1f} ms a step; {listed}, torch and Python {whole - sum(parts.values()):.1f}")
        for name, count in MULTIPLIES.items() if wide else ():
            print(f"  {name}: {1e9 * count * blocks / spent[name] / (threads * peak):.0%} of the peak multiply rate")
    if wide:
        print(f"A core's peak is {2 * LANES * peak / 1e9:.0f} GFLOP/s.")


def cost(capture: Path, run: Path, copies: int, zoom: float) -> tuple[float, float]:
    """The seconds of a step, and the bytes that the process grew by."""
    before = psutil.Process().memory_info().rss
    seconds = seconds_a_step(warm_run(capture, run, copies, zoom), epochs=1)
    peak = peak_gigabytes(resource.getrusage(resource.RUSAGE_SELF))
    return seconds, 1e9 * peak - before


def main(capture: Path, run: Path, /, scaling: bool = True) -> None:
    """With `scaling`, also takes each Gaussian ten times, and ten times the pixels, each in a new process."""
    cases = {"As it is": (1, 1.0), "Ten times the Gaussians": (10, 1.0), "Ten times the pixels": (1, 10**0.5)}
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, case in cases.items() if scaling else ():
            seconds, size = pool.submit(cost, capture, run, *case).result()
            print(f"{name}: {1000 * seconds:.0f} ms a step, {size / 1e9:.2f} GB", flush=True)
    profile(warm_run(capture, run))


if __name__ == "__main__":
    tyro.cli(main)
