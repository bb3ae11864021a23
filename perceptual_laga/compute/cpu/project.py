"""From Gaussians to splats on the image, with the values that they carry, and gradients back again."""

import math
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from perceptual_laga.compute.cpu.geometry import FIELDS, Ellipse, cross, dot, ellipse, ellipse_gradient, mix, stage
from perceptual_laga.compute.cpu.harmonics import HIGHER, harmonics, harmonics_gradient
from perceptual_laga.compute.cpu.jit import inline, parallel
from perceptual_laga.compute.cpu.lanes import (
    LANES,
    LOG2_E,
    Lanes,
    bits,
    floor,
    full,
    load,
    load_some,
    log2,
    maximum,
    minimum,
    on_stack,
    prefetch,
    sqrt,
    store,
    store_some,
)
from perceptual_laga.compute.cpu.layout import (
    ABSOLUTE,
    BLOCK,
    BLOCKS,
    COVARIANCE,
    GROUP,
    MEAN,
    OPACITY,
    VALUES,
    WEIGHT,
    Channels,
    Floats,
    Parameters,
    Pinhole,
    Tiles,
    Traces,
)
from perceptual_laga.compute.types import BLUR, MIN_ALPHA, NEAR
from perceptual_laga.splat.gaussians import SH_C0

BATCH = 64 * LANES
"""Gaussians in one task of the backward pass."""
_LOG_MIN_ALPHA = math.log2(MIN_ALPHA)
_DEPTH = LANES - 1


@inline
def _put(area: Floats, rows: tuple[Lanes, ...]) -> None:
    for k in range(len(rows)):
        store(area, k * LANES, rows[k])


@inline
def _span(centre: Lanes, radius: Lanes, size: int) -> tuple[Lanes, Lanes, Lanes]:
    """The first and last block with a pixel centre within `radius`, and flags for there being any."""
    first, last = maximum(-floor(0.5 - centre + radius), 0), minimum(floor(centre - 0.5 + radius), size - 1)
    return floor(first * (1 / BLOCK)), floor(last * (1 / BLOCK)), last + 0.5 > first


@inline
def _flatten(e: Ellipse, camera: Pinhole, area: Floats) -> int:
    """Writes the first twelve fields of `SPLAT` as rows of `area`, and returns a bit for each lane that is in view."""
    uu, uv, vv, normal = dot(e.u, e.u), dot(e.u, e.v), dot(e.v, e.v), cross(e.u, e.v)
    # Lagrange's identity gives the determinant with no cancellation, even for a needle.
    determinant = dot(normal, normal) + BLUR * (uu + vv + BLUR)
    scale = -0.5 * LOG2_E / determinant
    a, b, c = scale * (vv + BLUR), -scale * uv, scale * (uu + BLUR)
    x, y = camera.fx * e.tangents[0] + camera.cx, camera.fy * e.tangents[1] + camera.cy
    log_opacity = log2(e.opacity)
    margin = log_opacity - _LOG_MIN_ALPHA
    left, right, across = _span(x, sqrt(2 / LOG2_E * margin * (uu + BLUR)), camera.width)
    top, bottom, down = _span(y, sqrt(2 / LOG2_E * margin * (vv + BLUR)), camera.height)
    # The triangle inequality, in the ellipse's own norm, from a block's centre to its farthest pixel.
    reach = sqrt(margin) + (BLOCK - 1) / 2 * sqrt(2 * abs(b) - a - c)
    _put(area, (x, y, a, b, c, log_opacity, -reach * reach, e.depth, left, top, right, bottom))
    finite = determinant + abs(x) + abs(y) + e.depth < 1e30
    return bits(across & down & finite & (e.depth > NEAR) & (e.opacity > MIN_ALPHA))


@inline
def _fill_values(
    values: Floats, index: int, gaussians: Parameters, channels: Channels, basis: Floats, depth: float
) -> None:
    column = 0
    if channels.harmonics:
        dc, rest, constant, half = gaussians.features_dc, gaussians.features_rest, np.float32(SH_C0), np.float32(0.5)
        r, g, b = half + constant * dc[index, 0], half + constant * dc[index, 1], half + constant * dc[index, 2]
        for k in range(channels.harmonics - 1):
            r += basis[k] * rest[index, k, 0]
            g += basis[k] * rest[index, k, 1]
            b += basis[k] * rest[index, k, 2]
        for value in (r, g, b):
            values[index, column] = value if 0 < value < np.inf else 0
            column += 1
    for k in range(channels.extra.shape[1]):
        values[index, column + k] = channels.extra[index, k]
    for k in range(column + channels.extra.shape[1], values.shape[1]):
        values[index, k] = depth  # The depth channel if there is one; padding needs only to be finite.


@parallel
def project(
    share: int,
    bounds: NDArray[np.int64],
    gaussians: Parameters,
    camera: Pinhole,
    channels: Channels,
    splats: NDArray[Any],
    values: Floats,
    in_view: NDArray[np.bool_],
    counts: NDArray[np.int64],
) -> None:
    """Projects one share of the Gaussians, and counts its pairs in `counts[share]`, [tile rows, tile columns]."""
    staged = on_stack(np.float32, FIELDS, LANES)
    flat = on_stack(np.float32, LANES, LANES)
    basis = on_stack(np.float32, HIGHER, LANES)
    end = bounds[share + 1]
    for first in range(bounds[share], end, LANES):
        for lane in range(LANES):
            stage(staged, lane, gaussians, min(first + lane, end - 1))
        e = ellipse(staged, camera)
        lanes = _flatten(e, camera, flat) & ((1 << min(LANES, end - first)) - 1)
        if lanes and channels.harmonics > 1:
            _put(basis, harmonics(*e.direction))
        while lanes:
            lane = trailing_zeros(lanes)
            lanes &= lanes - 1
            in_view[first + lane] = True
            s, f = splats[first + lane], flat[:, lane]
            s.x, s.y, s.a, s.b, s.c, s.log_opacity, s.reach, s.depth = f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7]
            s.left, s.top, s.right, s.bottom = f[8], f[9], f[10], f[11]
            _fill_values(values, first + lane, gaussians, channels, basis[:, lane], s.depth)
            for row in range(s.top // BLOCKS, s.bottom // BLOCKS + 1):
                for column in range(s.left // BLOCKS, s.right // BLOCKS + 1):
                    counts[share, row, column] += 1


@inline
def _collect(splat: Any, by_pair: Floats, written: NDArray[np.bool_], group: int) -> Lanes:
    """Sums one Gaussian's gradient vectors over its pairs."""
    pairs = (splat.right // BLOCKS - splat.left // BLOCKS + 1) * (splat.bottom // BLOCKS - splat.top // BLOCKS + 1)
    total = full(0)
    for slot in range(splat.slot, splat.slot + pairs):
        total += load_some(by_pair, (group * by_pair.shape[1] + slot) * LANES, LANES * written[slot])
    return total


@inline
def _radius(e: Ellipse) -> Lanes:
    uu, uv, vv = dot(e.u, e.u), dot(e.u, e.v), dot(e.v, e.v)
    return 3 * sqrt(BLUR + 0.5 * (uu + vv + sqrt((uu - vv) * (uu - vv) + 4 * uv * uv)))


@parallel
def project_backward(
    batch: int,
    ids: NDArray[np.int64],
    gaussians: Parameters,
    camera: Pinhole,
    channels: Channels,
    tiles: Tiles,
    by_pair: Floats,
    written: NDArray[np.bool_],
    traces: Traces,
    out: Parameters,
) -> None:
    """From `by_pair`, [groups, slots, LANES], fills in one batch of `ids`. Row i of `out` is Gaussian `ids[i]`."""
    staged = on_stack(np.float32, FIELDS, LANES)
    totals = on_stack(np.float32, LANES, LANES)
    given = on_stack(np.float32, LANES, LANES)
    basis = on_stack(np.float32, HIGHER, LANES)
    by_basis = on_stack(np.float32, HIGHER, LANES)
    for k in range(HIGHER):
        store(by_basis, k * LANES, full(0))
    first_extra, extras = 3 if channels.harmonics else 0, channels.extra.shape[1]
    end = min(len(ids), (batch + 1) * BATCH)
    for first in range(batch * BATCH, end, LANES):
        count = min(LANES, end - first)
        for lane in range(LANES):
            index, whole = ids[first + min(lane, count - 1)], full(0)
            _ask_for(ids[min(first + lane + LANES, end - 1)], gaussians, channels, tiles)
            stage(staged, lane, gaussians, index)
            given[_DEPTH, lane] = 0
            # The first group goes last, so that its sums stay in `totals`: colour and weight are there.
            for group in range(len(by_pair) - 1, -1, -1):
                total = _collect(tiles.splats[index], by_pair, written, group)
                store(totals, lane * LANES, total)
                whole += total
                for column in range(max(group * GROUP - first_extra, 0), (group + 1) * GROUP - first_extra):
                    by_value = totals[lane, VALUES + column + first_extra - group * GROUP]
                    if column < extras:
                        traces.by_extra[index, column] = by_value
                    elif column == extras and channels.depth:
                        given[_DEPTH, lane] = by_value
            store_some(totals, lane * LANES, whole, WEIGHT)
            for k in range(COVARIANCE + 3):
                given[k, lane] = totals[lane, k]
        e = ellipse(staged, camera)
        by_position, by_scale, by_quaternion, by_opacity = ellipse_gradient(
            e,
            camera,
            load(given, OPACITY * LANES),
            (load(given, MEAN * LANES), load(given, (MEAN + 1) * LANES)),
            (
                load(given, COVARIANCE * LANES),
                load(given, (COVARIANCE + 1) * LANES),
                load(given, (COVARIANCE + 2) * LANES),
            ),
            load(given, _DEPTH * LANES),
        )
        if channels.harmonics:
            _put(basis, harmonics(*e.direction))
            for lane in range(count):
                row, higher = first + lane, channels.harmonics - 1
                terms = basis[:, lane], by_basis[:, lane]
                _color_backward(gaussians, ids[row], higher, tiles.values, totals[lane], *terms, out, row)
            turn = harmonics_gradient(*e.direction, by_basis)
            across = mix(1, turn, -dot(turn, e.direction), e.direction)
            by_position = mix(1, by_position, 1 / e.distance, across)
        _put(given, (*by_position, *by_scale, *by_quaternion, by_opacity, _radius(e)))
        for lane in range(count):
            row, index = first + lane, ids[first + lane]
            for k in range(3):
                out.means[row, k], out.scales[row, k] = given[k, lane], given[3 + k, lane]
            for k in range(4):
                out.quats[row, k] = given[6 + k, lane]
            out.opacities[row, 0] = given[10, lane]
            for k in range(2):
                traces.footprints[k, index] = totals[lane, MEAN + k]
                traces.footprints[2 + k, index] = totals[lane, ABSOLUTE + k]
            traces.footprints[4, index], traces.footprints[5, index] = totals[lane, WEIGHT], given[11, lane]


@inline
def _ask_for(index: int, gaussians: Parameters, channels: Channels, tiles: Tiles) -> None:
    """The Gaussians in view lie in runs too short for the processor to foresee."""
    prefetch(tiles.splats, index)
    for start in range(0, 3 * (channels.harmonics - 1), LANES):
        prefetch(gaussians.features_rest, index * gaussians.features_rest.shape[1] * 3 + start)


@inline
def _color_backward(
    gaussians: Parameters,
    index: int,
    higher: int,
    values: Floats,
    totals: Floats,
    basis: Floats,
    by_basis: Floats,
    out: Parameters,
    row: int,
) -> None:
    zero, rest = np.float32(0), gaussians.features_rest
    r = totals[VALUES] if values[index, 0] > 0 else zero
    g = totals[VALUES + 1] if values[index, 1] > 0 else zero
    b = totals[VALUES + 2] if values[index, 2] > 0 else zero
    constant = np.float32(SH_C0)
    out.features_dc[row, 0], out.features_dc[row, 1], out.features_dc[row, 2] = constant * r, constant * g, constant * b
    for k in range(higher):
        by_basis[k] = r * rest[index, k, 0] + g * rest[index, k, 1] + b * rest[index, k, 2]
    for k in range(out.features_rest.shape[1]):
        weight = basis[k] if k < higher else zero
        out.features_rest[row, k, 0] = weight * r
        out.features_rest[row, k, 1] = weight * g
        out.features_rest[row, k, 2] = weight * b
