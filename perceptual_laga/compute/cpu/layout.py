"""The memory that the rendering kernels pass to each other."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

BLOCK = 4
"""A block of 4x4 pixels is one vector."""
BLOCKS = 8
"""A tile is 8x8 blocks, so that a set of its blocks is one 64-bit mask and its pixels stay in the first cache."""
TILE = BLOCK * BLOCKS
GROUP = 4
"""Channels are blended four at a time."""

SPLAT = np.dtype(
    {
        "names": ["x", "y", "a", "b", "c", "log_opacity", "reach", "depth", "left", "top", "right", "bottom", "slot"],
        "formats": [np.float32] * 8 + [np.int32] * 5,
        "itemsize": 64,
    }
)
"""A projected Gaussian, in one cache line. At an offset (dx, dy) from (x, y),
log2(alpha) = log_opacity + a dx^2 + 2 b dx dy + c dy^2, and a block can hold a visible pixel only if that quadratic
exceeds `reach` at its centre. The bounds count blocks and are inclusive. Its pairs are numbered from `slot`."""

# The lanes of a gradient vector. With h = dL/d ln(alpha) at a pixel and e = inverse covariance * offset, they sum:
OPACITY = 0  # h
MEAN = 1  # h e: two lanes
COVARIANCE = 3  # h e e^T: three lanes
ABSOLUTE = 6  # |h e|: two lanes
WEIGHT = 8  # the blend weight
VALUES = 9  # the gradients of the group's four values

FOOTPRINT = 6


class Parameters(NamedTuple):
    """`Gaussians`, or rows of their gradients."""

    means: Floats
    scales: Floats
    quats: Floats
    opacities: Floats
    features_dc: Floats
    features_rest: Floats


class Traces(NamedTuple):
    """What a backward pass gives for every Gaussian, and leaves at zero for those that reached no pixel."""

    footprints: Floats
    """[FOOTPRINT, Gaussians]: the fields of `Footprints`, in their order."""
    by_extra: Floats


class Pinhole(NamedTuple):
    """`Camera` in plain numbers."""

    rotation: tuple[tuple[float, float, float], ...]
    position: tuple[float, float, float]
    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int


class Channels(NamedTuple):
    """What is blended, in this order."""

    harmonics: int
    """How many spherical harmonics make the colour, or 0 for no colour."""
    extra: Floats
    depth: bool


class Tiles(NamedTuple):
    """A view's Gaussians, binned. A pair is one Gaussian in one tile."""

    splats: NDArray[Any]
    """`SPLAT` for each Gaussian, valid for those in some pair."""
    values: Floats
    """[Gaussians, channels rounded up to whole groups]."""
    pairs: NDArray[np.int64]
    """Depth bits << 32 | Gaussian, by tile and then from near to far."""
    starts: NDArray[np.int64]
    """Where each tile's pairs begin, and then their total."""
    columns: int
