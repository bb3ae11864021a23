"""The processes of one job, as `torchrun` starts them. A lone process is a job of one rank, and exchanges nothing."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from torch import distributed

from perceptual_laga.progress import Progress

T = TypeVar("T")
R = TypeVar("R")


def count() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def index() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def gather(value: T) -> list[T]:
    """Every rank's value, in the order of the ranks. Tensors in it should be on the CPU."""
    values: list[Any] = [value] * count()
    if len(values) > 1:
        distributed.all_gather_object(values, value)
    return values


def share_out(work: Callable[[T], R], items: Sequence[T], progress: Progress, stage: str) -> list[R]:
    """`work(item)` for every item, on every rank. Each is done by one rank, which its position alone decides."""
    shares = gather([work(item) for item in progress.track(items[index() :: count()], stage)])
    return [shares[position % count()][position // count()] for position in range(len(items))]
