"""Projects a view's Gaussians and lists them for each tile, from near to far."""

from typing import Any

import numpy as np
import torch
from numba.cpython.unsafe.numbers import leading_zeros
from numpy.typing import NDArray

from perceptual_laga.compute.cpu.jit import empty, inline, parallel
from perceptual_laga.compute.cpu.lanes import on_stack
from perceptual_laga.compute.cpu.layout import BLOCKS, GROUP, SPLAT, TILE, Channels, Parameters, Pinhole, Tiles
from perceptual_laga.compute.cpu.project import project

_MOST_DIGITS = 2**11


def bin_gaussians(gaussians: Parameters, camera: Pinhole, channels: Channels, channel_count: int) -> Tiles:
    """A counting sort by tile, over shares of the Gaussians, and then a radix sort by depth within each tile."""
    count, shares = len(gaussians.means), 8 * torch.get_num_threads()
    rows, columns = -(-camera.height // TILE), -(-camera.width // TILE)
    bounds = np.arange(shares + 1) * count // shares
    splats, values = empty((count,), SPLAT), empty((count, -(-channel_count // GROUP) * GROUP))
    in_view, counts = np.zeros(count, np.bool_), np.zeros((shares, rows, columns), np.int64)
    project(shares, bounds, gaussians, camera, channels, splats, values, in_view, counts)

    starts = np.concatenate([[0], counts.sum(axis=0).cumsum()])
    if starts[-1] >= 2**31:
        raise MemoryError("The Gaussians overlap too many tiles. Render a smaller image.")
    cursors = starts[:-1].reshape(rows, columns) + counts.cumsum(axis=0) - counts
    slots = np.concatenate([[0], counts.sum(axis=(1, 2)).cumsum()])
    unsorted, pairs = empty((2, starts[-1]), np.int64)
    _scatter(shares, bounds, splats, in_view, slots, cursors, unsorted)
    _sort(rows * columns, starts, unsorted, pairs)
    return Tiles(splats, values, pairs, starts, columns)


@parallel
def _scatter(
    share: int,
    bounds: NDArray[np.int64],
    splats: NDArray[Any],
    in_view: NDArray[np.bool_],
    slots: NDArray[np.int64],
    cursors: NDArray[np.int64],
    pairs: NDArray[np.int64],
) -> None:
    slot = slots[share]
    for index in range(bounds[share], bounds[share + 1]):
        if in_view[index]:
            s = splats[index]
            s.slot = slot
            # Positive floats are in the same order as their bits.
            pair = np.int64(np.float32(s.depth).view(np.int32)) << 32 | index
            for row in range(s.top // BLOCKS, s.bottom // BLOCKS + 1):
                for column in range(s.left // BLOCKS, s.right // BLOCKS + 1):
                    pairs[cursors[share, row, column]] = pair
                    cursors[share, row, column] += 1
                    slot += 1


@inline
def _sort_by_digit(source: NDArray[np.int64], target: NDArray[np.int64], least: int, shift: int, width: int) -> None:
    places, digit = on_stack(np.uint32, _MOST_DIGITS)[: 1 << width], (1 << width) - 1
    for k in range(len(places)):
        places[k] = 0
    for k in range(len(source)):
        places[np.uint64((source[k] - least) >> shift & digit)] += 1
    total = 0
    for k in range(len(places)):
        places[k], total = total, total + places[k]
    for k in range(len(source)):
        place = np.uint64((source[k] - least) >> shift & digit)
        target[places[place]] = source[k]
        places[place] += 1


@parallel
def _sort(tile: int, starts: NDArray[np.int64], unsorted: NDArray[np.int64], pairs: NDArray[np.int64]) -> None:
    """Three stable passes over only the bits in which the tile's depths differ."""
    source, target = unsorted[starts[tile] : starts[tile + 1]], pairs[starts[tile] : starts[tile + 1]]
    least, most = 2**31, 0
    for k in range(len(source)):
        least, most = min(least, source[k] >> 32), max(most, source[k] >> 32)
    width = (64 - leading_zeros(max(most - least, 1)) + 2) // 3
    for digit in range(3):
        _sort_by_digit(source, target, least << 32, 32 + digit * width, width)
        source, target = target, source
