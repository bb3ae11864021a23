"""Alpha blending, one tile a task: C = sum_i w_i c_i + T background, with w_i = alpha_i prod_{j<i} (1 - alpha_j).

Gaussians are the outer loop and the blocks that each may touch the inner one. A tile's state is on the stack,
as [64 blocks, 6 planes, 16 lanes]: whole planes would lie 4 KiB apart, which processors mistake for the same address.
A finished pixel keeps its transmittance, negated.
"""

import math
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from perceptual_laga.compute.cpu.jit import inline, parallel
from perceptual_laga.compute.cpu.lanes import (
    LANES,
    LOG2_E,
    Lanes,
    add_product,
    bits,
    exp2,
    floor,
    full,
    lane_numbers,
    load,
    load_some,
    minimum,
    on_stack,
    prefetch,
    store,
    store_some,
    sums,
    tally,
    where,
)
from perceptual_laga.compute.cpu.layout import BLOCK, BLOCKS, GROUP, TILE, Floats, Tiles
from perceptual_laga.compute.types import MAX_ALPHA, MIN_ALPHA, MIN_TRANSMITTANCE

_PLANE = LANES
_TRANSMITTANCE, _BEHIND, _STRIDE = GROUP * _PLANE, (GROUP + 1) * _PLANE, (GROUP + 2) * _PLANE
_STATE = BLOCKS * BLOCKS * _STRIDE
_LOG_MIN_ALPHA, _LOG_MAX_ALPHA = math.log2(MIN_ALPHA), math.log2(MAX_ALPHA)
_BLOCK_Y, _BLOCK_X = (np.mgrid[:BLOCKS, :BLOCKS].reshape(2, -1) * BLOCK).astype(np.float32)
_LOOK_AHEAD = 6
_GAUSSIAN = 2**32 - 1
_FIRST_COLUMN = 0x0101010101010101


@inline
def _corner(tiles: Tiles, tile: int) -> tuple[int, int]:
    return tile % tiles.columns * TILE, tile // tiles.columns * TILE


@inline
def _place(x: int, y: int) -> int:
    """Where a tile's pixel is in a plane."""
    return (y // BLOCK * BLOCKS + x // BLOCK) * _STRIDE + y % BLOCK * BLOCK + x % BLOCK


@inline
def _within_block() -> tuple[Lanes, Lanes]:
    y = floor(lane_numbers() * (1 / BLOCK))
    return lane_numbers() - BLOCK * y, y


@inline
def _open(state: Floats, start: int, width: int, height: int) -> int:
    """Makes the pixels inside the image transparent and the others finished. Returns the unfinished blocks."""
    x, y = _within_block()
    unfinished = 0
    for block in range(BLOCKS * BLOCKS):
        inside = (x + _BLOCK_X[block] < width) & (y + _BLOCK_Y[block] < height)
        store(state, start + block * _STRIDE, where(inside, 1, -1))
        unfinished |= (1 << block) if bits(inside) else 0
    return unfinished


@inline
def _fetch(tiles: Tiles, pair: int, end: int) -> int:
    """The pair's Gaussian. Asks the cache for a later one."""
    later = tiles.pairs[min(pair + _LOOK_AHEAD, end - 1)] & _GAUSSIAN
    prefetch(tiles.splats, later)
    prefetch(tiles.values, later * tiles.values.shape[1])
    return tiles.pairs[pair] & _GAUSSIAN


@inline
def _blocks_reached(s: Any, left: int, top: int, unfinished: int) -> int:
    """The unfinished blocks within the splat's bounds whose centres are within its reach."""
    x, y = left // BLOCK, top // BLOCK
    columns = (2 << min(s.right - x, BLOCKS - 1)) - (1 << max(s.left - x, 0))
    rows = (256 << BLOCKS * min(s.bottom - y, BLOCKS - 1)) - (1 << BLOCKS * max(s.top - y, 0))
    bounded = columns * _FIRST_COLUMN & rows & unfinished
    if not bounded:
        return 0
    dx, dy = load(_BLOCK_X, 0) + (left + BLOCK / 2 - s.x), load(_BLOCK_Y, 0) + (top + BLOCK / 2 - s.y)
    near = 0
    for quarter in range(4):
        near |= bits(dx * (s.a * dx + 2 * s.b * dy) + s.c * dy * dy > s.reach) << quarter * LANES
        dy += TILE // 4
    return bounded & near


@inline
def _shape(s: Any, left: int, top: int) -> tuple[Lanes, ...]:
    """The splat in registers: the offsets of the tile's first block, then its quadratic."""
    x, y = _within_block()
    return x + (left + 0.5 - s.x), y + (top + 0.5 - s.y), full(s.a), full(s.b), full(s.c), full(s.log_opacity)


@inline
def _absorb(shape: tuple[Lanes, ...], block: int, state: Floats, start: int) -> tuple[Lanes, ...]:
    """Passes a block's light through a splat.

    Returns the blend weights, the transmittance in front and behind, log2(alpha) before its cap, and half the slope of
    that along x and y.
    """
    x, y, a, b, c, log_opacity = shape
    dx, dy = x + _BLOCK_X[np.uint64(block)], y + _BLOCK_Y[np.uint64(block)]
    slope_x, slope_y = a * dx + b * dy, b * dx + c * dy
    power = log_opacity + dx * slope_x + dy * slope_y
    before = load(state, start + block * _STRIDE)
    weight = where(power > _LOG_MIN_ALPHA, exp2(minimum(power, _LOG_MAX_ALPHA)) * before, 0)
    after = before - weight
    lit = after > MIN_TRANSMITTANCE
    after = where(lit, after, -abs(before))
    store(state, start + block * _STRIDE, after)
    return where(lit, weight, 0), before, after, power, slope_x, slope_y


@inline
def _group_values(tiles: Tiles, index: int, first: int) -> tuple[Lanes, ...]:
    row = tiles.values[index]
    return full(row[first]), full(row[first + 1]), full(row[first + 2]), full(row[first + 3])


@parallel
def blend(
    tile: int,
    tiles: Tiles,
    group: int,
    background: Floats,
    image: Floats,
    alpha: Floats,
    touched: NDArray[np.int64],
) -> None:
    """Fills the tile in `alpha` and one group of `image`'s channels, and `touched` with the blocks of each pair."""
    state = on_stack(np.float32, _STATE)
    left, top = _corner(tiles, tile)
    width, height = min(TILE, alpha.shape[1] - left), min(TILE, alpha.shape[0] - top)
    for place in range(0, _STATE, LANES):
        store(state, place, full(0))
    unfinished = _open(state, _TRANSMITTANCE, width, height)
    end = tiles.starts[tile + 1]
    for pair in range(tiles.starts[tile], end):
        changed = 0
        if unfinished:
            index = _fetch(tiles, pair, end)
            blocks = _blocks_reached(tiles.splats[index], left, top, unfinished)
            shape, values = _shape(tiles.splats[index], left, top), _group_values(tiles, index, group * GROUP)
            while blocks:
                block = trailing_zeros(blocks)
                bit = blocks & -blocks
                blocks ^= bit
                weight, _, after, power, _, _ = _absorb(shape, block, state, _TRANSMITTANCE)
                for k in range(GROUP):
                    place = k * _PLANE + block * _STRIDE
                    store(state, place, load(state, place) + weight * values[k])
                changed |= bit if bits(power > _LOG_MIN_ALPHA) else 0
                unfinished ^= 0 if bits(after > 0) else bit
        touched[pair] = changed
    for k in range(min(GROUP, len(image) - group * GROUP)):
        for place in range(0, _STATE, _STRIDE):
            behind = abs(load(state, _TRANSMITTANCE + place)) * background[group * GROUP + k]
            store(state, k * _PLANE + place, load(state, k * _PLANE + place) + behind)
        _write_plane(state, k * _PLANE, image[group * GROUP + k], left, top)
    for place in range(_TRANSMITTANCE, _STATE, _STRIDE):
        store(state, place, 1 - abs(load(state, place)))
    _write_plane(state, _TRANSMITTANCE, alpha, left, top)


@inline
def _write_plane(state: Floats, start: int, plane: Floats, left: int, top: int) -> None:
    width = min(TILE, plane.shape[1] - left)
    for y in range(min(TILE, plane.shape[0] - top)):
        for x in range(0, width, BLOCK):
            _copy_row(plane, (top + y) * plane.shape[1] + left + x, state, start + _place(x, y), width - x)


@inline
def _read_plane(state: Floats, start: int, plane: Floats, left: int, top: int) -> None:
    width = min(TILE, plane.shape[1] - left)
    for y in range(min(TILE, plane.shape[0] - top)):
        for x in range(0, width, BLOCK):
            _copy_row(state, start + _place(x, y), plane, (top + y) * plane.shape[1] + left + x, width - x)


@inline
def _copy_row(target: Floats, to: int, source: Floats, start: int, count: int) -> None:
    if count >= BLOCK:  # A constant count compiles to one plain move.
        store_some(target, to, load_some(source, start, BLOCK), BLOCK)
    else:
        store_some(target, to, load_some(source, start, count), count)


@parallel
def blend_backward(
    tile: int,
    tiles: Tiles,
    group: int,
    image: Floats,
    alpha: Floats,
    by_image: Floats,
    by_alpha: Floats,
    touched: NDArray[np.int64],
    by_pair: Floats,
    written: NDArray[np.bool_],
    reached: NDArray[np.bool_],
) -> None:
    """Writes a gradient vector to `by_pair[slot]` for each touched pair, and flags its slot and its Gaussian.

    It runs front to back, like the forward pass. With g = dL/dC and B_i = g . (all that is blended behind i),
    dL/d ln(alpha_i) = w_i (g . c_i - B_i / T_{i+1}). An empty `by_alpha` stands for zeros.
    """
    state = on_stack(np.float32, _STATE)
    left, top = _corner(tiles, tile)
    for place in range(0, _STATE, LANES):
        store(state, place, full(0))
    # Until it is opened, the transmittance's plane is free to hold each plane of the result in turn.
    if len(by_alpha):
        _read_plane(state, _BEHIND, by_alpha, left, top)
        _read_plane(state, _TRANSMITTANCE, alpha, left, top)
        for place in range(0, _STATE, _STRIDE):
            store(state, _BEHIND + place, load(state, _BEHIND + place) * (load(state, _TRANSMITTANCE + place) - 1))
    for k in range(min(GROUP, len(image) - group * GROUP)):
        _read_plane(state, k * _PLANE, by_image[group * GROUP + k], left, top)
        _read_plane(state, _TRANSMITTANCE, image[group * GROUP + k], left, top)
        for place in range(0, _STATE, _STRIDE):
            share = load(state, k * _PLANE + place) * load(state, _TRANSMITTANCE + place)
            store(state, _BEHIND + place, load(state, _BEHIND + place) + share)
    _open(state, _TRANSMITTANCE, alpha.shape[1] - left, alpha.shape[0] - top)

    k1 = -2 / LOG2_E  # Turns a half slope of log2(alpha) into inverse covariance * offset.
    lane = lane_numbers()
    units = where(lane < 1, 1, where(lane < 3, k1, where(lane < 6, k1 * k1, where(lane < 8, -k1, 1))))
    end = tiles.starts[tile + 1]
    for pair in range(tiles.starts[tile], end):
        blocks = touched[pair]
        if not blocks:
            continue
        index = _fetch(tiles, pair, end)
        s = tiles.splats[index]
        shape, values = _shape(s, left, top), _group_values(tiles, index, group * GROUP)
        h = hx = hy = hxx = hxy = hyy = abs_x = abs_y = w = v0 = v1 = v2 = v3 = tally()
        while blocks:
            block = trailing_zeros(blocks)
            blocks &= blocks - 1
            place = block * _STRIDE
            weight, _, after, power, slope_x, slope_y = _absorb(shape, block, state, _TRANSMITTANCE)
            g0, g1 = load(state, place), load(state, _PLANE + place)
            g2, g3 = load(state, 2 * _PLANE + place), load(state, 3 * _PLANE + place)
            own = g0 * values[0] + g1 * values[1] + g2 * values[2] + g3 * values[3]
            behind = load(state, _BEHIND + place) - weight * own
            store(state, _BEHIND + place, behind)
            pull = where(power < _LOG_MAX_ALPHA, weight * (own - behind / after), 0)
            x, y = pull * slope_x, pull * slope_y
            h, hx, hy = add_product(h, pull, 1), add_product(hx, x, 1), add_product(hy, y, 1)
            abs_x, abs_y, w = add_product(abs_x, abs(x), 1), add_product(abs_y, abs(y), 1), add_product(w, weight, 1)
            hxx, hxy, hyy = add_product(hxx, x, slope_x), add_product(hxy, x, slope_y), add_product(hyy, y, slope_y)
            v0, v1 = add_product(v0, weight, g0), add_product(v1, weight, g1)
            v2, v3 = add_product(v2, weight, g2), add_product(v3, weight, g3)
        first_column, columns = s.left // BLOCKS, s.right // BLOCKS - s.left // BLOCKS + 1
        slot = s.slot + (top // TILE - s.top // BLOCKS) * columns + left // TILE - first_column
        store(by_pair, slot * LANES, units * sums((h, hx, hy, hxx, hxy, hyy, abs_x, abs_y, w, v0, v1, v2, v3)))
        written[slot] = reached[index] = True


@parallel
def keep_heaviest(tile: int, tiles: Tiles, ids: NDArray[np.int32], weights: Floats) -> None:
    """Insertion-sorts each pixel's blend weights into `weights` and `ids`, [height, width, k], which start as zeros."""
    state = on_stack(np.float32, _STATE)
    lightest, new = _PLANE, 2 * _PLANE
    left, top = _corner(tiles, tile)
    height, width, k = weights.shape
    unfinished = _open(state, 0, width - left, height - top)
    for place in range(0, _STATE, _STRIDE):
        store(state, lightest + place, full(0))
    end = tiles.starts[tile + 1]
    for pair in range(tiles.starts[tile], end):
        index = _fetch(tiles, pair, end)
        blocks = _blocks_reached(tiles.splats[index], left, top, unfinished)
        shape = _shape(tiles.splats[index], left, top)
        while blocks:
            block = trailing_zeros(blocks)
            blocks &= blocks - 1
            weight, _, after, _, _, _ = _absorb(shape, block, state, 0)
            unfinished ^= 0 if bits(after > 0) else 1 << block
            store(state, new, weight)
            lanes = bits(weight > load(state, lightest + block * _STRIDE))
            while lanes:
                lane = trailing_zeros(lanes)
                lanes &= lanes - 1
                x, y = left + block % BLOCKS * BLOCK + lane % BLOCK, top + block // BLOCKS * BLOCK + lane // BLOCK
                rank = k - 1
                while rank and weights[y, x, rank - 1] < state[new + lane]:
                    weights[y, x, rank], ids[y, x, rank] = weights[y, x, rank - 1], ids[y, x, rank - 1]
                    rank -= 1
                weights[y, x, rank], ids[y, x, rank] = state[new + lane], index
                state[lightest + block * _STRIDE + lane] = weights[y, x, k - 1]
