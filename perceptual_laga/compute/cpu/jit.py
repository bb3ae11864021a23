"""How kernels are compiled, cached and shared out among threads."""

import hashlib
import math
import threading
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import DTypeLike, NDArray

# Numba only notices a change in a kernel's own file, so cached code is filed under all the sources that go into it.
_HERE = Path(__file__).parent
_SOURCES = b"".join(path.read_bytes() for path in [_HERE.parent / "types.py", *sorted(_HERE.glob("*.py"))])
_STAMP = hashlib.blake2b(_SOURCES + repr(numba.config.BOUNDSCHECK).encode(), digest_size=6).hexdigest()

# With OpenMP, Numba runs on the threads that torch already has. Two pools would spin against each other.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]

# Starting that layer sets OpenMP, and so torch, to every core: too many where the user or torchrun asked for fewer.
_asked = torch.get_num_threads()
numba.get_num_threads()
torch.set_num_threads(_asked)

# The viewer renders on its own thread, and the last of those layers aborts if two launches overlap.
_LAUNCH = threading.Lock()

# Kernels allocate nothing, so they can do without reference counts, which threads would contend for.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles a helper into the kernels that call it."""
    return numba.njit(forceinline=True, fastmath={"contract"}, **_OPTIONS)(function)


@intrinsic
def _take(_: Any, counter: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(counter)(context, builder, args[0]).data
        return builder.atomic_rmw("add", data, context.get_constant(numba.int64, 1), "monotonic")

    return numba.int64(counter), build


@intrinsic
def _refer(_: Any, value: Any) -> Any:
    """The address of a copy on the stack: a parallel loop cannot capture nested tuples, but it can a pointer."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.alloca_once_value(builder, context.get_value_as_data(builder, value, args[0]))

    return numba.types.CPointer(value)(value), build


@intrinsic
def _follow(_: Any, pointer: Any) -> Any:
    return pointer.dtype(pointer), lambda context, builder, _, args: context.unpack_value(builder, pointer.dtype, *args)


def _share_out(count: int, threads: int, counter: NDArray[np.int64], args: tuple[Any, ...]) -> None:
    pointer = _refer(args)
    for _ in numba.prange(threads):
        WORK(count, counter, pointer)  # type: ignore[name-defined]


def parallel(task: Callable[..., None]) -> Callable[..., None]:
    """Turns `task(index, *args)` into `run(count, *args)`, which runs it for every index on torch's threads.

    A thread takes the next index whenever it is free. Tasks write to separate places, so that the result does not
    depend on the number of threads.
    """
    kernel = inline(task)

    @numba.njit(**_OPTIONS)
    def work(count: int, counter: NDArray[np.int64], pointer: Any) -> None:
        index, args = _take(counter), _follow(pointer)
        while index < count:
            kernel(index, *args)
            index = _take(counter)

    # A copy with its own globals rather than a closure, which Numba could not find again in its cache.
    driver = FunctionType(_share_out.__code__, globals() | {"WORK": work})
    driver.__qualname__ = f"{task.__name__}_{_STAMP}"
    # A parallel loop would swallow the errors of NUMBA_BOUNDSCHECK.
    compiled = numba.njit(parallel=not numba.config.BOUNDSCHECK, nogil=True, cache=True, no_cfunc_wrapper=True)(driver)

    def run(count: int, *args: Any) -> None:
        threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
        numba.set_num_threads(threads)
        # On one line, because the viewer cancels a render by raising between lines, which would leave the lock held.
        with _LAUNCH: compiled(count, threads, np.zeros(1, np.int64), args)  # noqa: E701  # fmt: skip

    return run


def empty(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """An array that starts on a cache line. NumPy asks for huge pages, which torch does not, and so faults less."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def array(tensor: torch.Tensor) -> NDArray[Any]:
    """A tensor's memory as kernels take it; a copy only if it is not contiguous."""
    return tensor.detach().contiguous().numpy()
