"""Clocks that wait for the device, and the lines that figures are printed in."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass

import torch


def now() -> float:
    """In seconds, once the GPU has done all that it was given."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


@dataclass
class Cost:
    seconds: float = 0.0
    gigabytes: float | None = None
    """The most GPU memory that torch held, its cache included. The CUDA context comes on top."""

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s" + ("" if self.gigabytes is None else f", {self.gigabytes:.2f} GB")


@contextlib.contextmanager
def costing(device: torch.device) -> Iterator[Cost]:
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    cost, start = Cost(), now()
    yield cost
    cost.seconds = now() - start
    if device.type == "cuda":
        cost.gigabytes = torch.cuda.max_memory_reserved() / 1e9


def report(name: str, figure: object) -> None:
    """At once, so that a run that is cut short still leaves what it found."""
    print(f"* {name:<44}{figure}", flush=True)


def judge(name: str, figure: float | None, target: float, unit: str = "") -> None:
    """A figure beside the most that it should be."""
    found = "not measured" if figure is None else f"{figure:.2f}{unit}, {'met' if figure <= target else 'MISSED'}"
    report(name, f"{found} (target: at most {target:g}{unit})")
