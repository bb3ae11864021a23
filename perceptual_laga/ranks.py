"""The processes of one job, as `torchrun` starts them. A lone process is a job of one rank, and exchanges nothing."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from perceptual_laga.errors import InputError
from perceptual_laga.progress import Progress

T = TypeVar("T")
R = TypeVar("R")

_MOST_AT_ONCE = 8
"""More threads than this would queue for the interpreter, and each holds a photo's worth of memory."""
_broken = threading.Event()
"""Once a rank is lost, this one is on its own. The group is left standing, because NCCL would wait to take it down."""


def _joined() -> bool:
    return distributed.is_initialized() and not _broken.is_set()


def count() -> int:
    return distributed.get_world_size() if _joined() else 1


def index() -> int:
    return distributed.get_rank() if _joined() else 0


def join(device: torch.device) -> None:
    """Meets the other ranks, if `torchrun` started any, and takes this rank's GPU."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or distributed.is_initialized():
        return
    if device.type == "cuda":
        if (local := int(os.environ["LOCAL_RANK"])) >= torch.cuda.device_count():
            raise InputError(f"--nproc-per-node is more than this machine's {torch.cuda.device_count()} GPUs.")
        torch.cuda.set_device(local)
    try:
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    except RuntimeError as error:
        raise InputError(
            "The ranks cannot reach each other. Check --master-addr, and name the network interface that joins the "
            f"machines in GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME.\n({str(error).splitlines()[0]})"
        ) from error


def leave() -> None:
    """Makes this process a job of its own."""
    if _joined():
        distributed.destroy_process_group()


class RankLostError(InputError):
    """Another process of the job has died, or cannot be reached."""


def _exchange(collective: Callable[..., object], *arguments: object) -> None:
    if count() > 1:
        try:
            collective(*arguments)
        except RuntimeError as error:
            rank, cause = index(), str(error).splitlines()[0]
            _broken.set()
            raise RankLostError(f"Rank {rank} lost touch with another rank, so the job ends.\n({cause})") from error


def total(tensor: Tensor) -> Tensor:
    """Sums over the ranks, in place."""
    _exchange(distributed.all_reduce, tensor)
    return tensor


def means(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Means over the ranks. Sparse tensors must hold the same rows, and only rows that some rank holds travel."""
    if count() == 1:
        return tensors
    blocks = dict(tensors)
    if sparse := {name: tensor for name, tensor in tensors.items() if tensor.is_sparse}:
        # gloo can add sparse tensors itself, but sorts every rank's rows anew for each, which takes longer than a step.
        first = next(iter(sparse.values()))
        held = torch.zeros(len(first), dtype=torch.uint8).index_fill_(0, own := first.indices()[0], 1)
        rows = largest(held).nonzero().T
        places = torch.searchsorted(rows[0], own).numpy()
        for name, tensor in sparse.items():
            blocks[name] = torch.zeros(rows.shape[1], *tensor.shape[1:])
            blocks[name].numpy()[places] = tensor.values().numpy()  # Ten times as fast as `index_copy_`.
    joined = total(torch.cat([block.flatten() for block in blocks.values()])).div_(count())
    for name, part in zip(tensors, joined.split([block.numel() for block in blocks.values()]), strict=True):
        blocks[name] = part.view(blocks[name].shape)
    for name, tensor in sparse.items():
        blocks[name] = torch.sparse_coo_tensor(
            rows, blocks[name], tensor.shape, is_coalesced=True, check_invariants=False
        )
    return blocks


def largest(tensor: Tensor) -> Tensor:
    """The maximum over the ranks, in place."""
    _exchange(distributed.all_reduce, tensor, distributed.ReduceOp.MAX)
    return tensor


def agreed(tensor: Tensor) -> Tensor:
    """Overwrites it with the first rank's, which has the same shape."""
    _exchange(distributed.broadcast, tensor, 0)
    return tensor


def gather(value: T) -> list[T]:
    """Every rank's value, in the order of the ranks: its own as it is, and copies of the others'."""
    return [_sent_by(rank, value) for rank in range(count())]


def once(work: Callable[[], R]) -> R:
    """The first rank's result, on every rank: for what unlike processors might round differently."""
    return _sent_by(0, work() if index() == 0 else None)


def _sent_by(rank: int, value: object) -> Any:
    """Tensors in it should be on the CPU. `all_gather_object` would pad all values to the largest, and copy its own."""
    received = [value]
    _exchange(distributed.broadcast_object_list, received, rank)
    return received[0]


def share_out(
    work: Callable[[T], R],
    items: Sequence[T],
    progress: Progress | None = None,
    stage: str = "",
    side_by_side: bool = False,
    cost: Callable[[T], float] = lambda item: 1,
) -> list[R]:
    """`work(item)` for every item, on every rank. Each is done by one rank, which its position and the costs decide.

    Args:
        side_by_side: A rank divides torch's threads among several items at a time. That suits work which is partly
            serial, or which leaves a GPU waiting for the host.
        cost: In any unit, and the same on every rank.
    """
    dealt = _deal([cost(item) for item in items])
    mine = [items[position] for position in dealt[index()]]
    with _mapping(min(len(mine), _MOST_AT_ONCE) if side_by_side else 1) as apply:
        results = apply(work, mine)
        shares = gather([next(results) for _ in (progress.track(mine, stage) if progress else mine)])
    by_position = dict(zip(chain(*dealt), chain(*shares), strict=True))
    return [by_position[position] for position in range(len(items))]


def _deal(costs: list[float]) -> list[list[int]]:
    """Each rank's positions. The costliest go first, each to the rank that has least so far."""
    dealt: list[list[int]] = [[] for _ in range(count())]
    loads = [0.0] * count()
    for position in sorted(range(len(costs)), key=lambda position: -costs[position]):
        rank = loads.index(min(loads))
        dealt[rank].append(position)
        loads[rank] += costs[position]
    return dealt


@contextlib.contextmanager
def _mapping(most: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` that runs on up to so many threads, which between them use no more of torch's than the caller did."""
    threads = torch.get_num_threads()
    each = -(-threads // max(most, 1))
    if threads // each < 2:
        yield map
        return
    gradients, gpu = torch.is_grad_enabled(), torch.cuda.current_device() if torch.cuda.is_initialized() else None

    def begin() -> None:  # A new thread inherits none of these.
        torch.set_num_threads(each)
        torch.set_grad_enabled(gradients)
        if gpu is not None:
            torch.cuda.set_device(gpu)

    pool = ThreadPoolExecutor(threads // each, initializer=begin)
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
