"""L1, SSIM and binary cross-entropy with their gradient, in one pass over strips of rows."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from perceptual_laga.compute.cpu.jit import array, empty, inline, parallel
from perceptual_laga.compute.cpu.lanes import (
    LANES,
    LOG2_E,
    Lanes,
    full,
    lane_numbers,
    load,
    load_some,
    log2,
    maximum,
    store,
    store_some,
    where,
)
from perceptual_laga.compute.cpu.layout import Floats
from perceptual_laga.compute.types import PROBABILITY_FLOOR, SSIM_C1, SSIM_C2, SSIM_TAPS, LossWeights, ssim_window

_WINDOW = ssim_window().numpy()
_HALO = SSIM_TAPS // 2
_STRIP = 96
# A task's scratch is rows with a vector of zeros at each end: four rows for the vertical blur, and a ring that holds
# the three partial derivatives of SSIM for the last SSIM_TAPS image rows.
_BLURRED, _PARTIALS = 4, 3
_SCRATCH_ROWS = _BLURRED + _PARTIALS * SSIM_TAPS


def image_loss(image: Tensor, target: Tensor, weights: LossWeights) -> tuple[Tensor, Tensor]:
    channels, height, width = image.shape
    tasks, pixels = channels * -(-height // _STRIP), height * width
    scratch = np.zeros((tasks, _SCRATCH_ROWS, (-(-width // LANES) + 2) * LANES), np.float32)
    gradient, losses = empty((channels, height, width)), empty((tasks, LANES))
    factors = weights.l1 / (3 * pixels), weights.ssim / (3 * pixels), weights.bce / pixels
    _strip_loss(tasks, array(image), array(target), factors, scratch, gradient, losses)
    return torch.tensor(losses.sum()), torch.from_numpy(gradient)


@inline
def _blur_across(scratch: Floats, start: int) -> Lanes:
    total = _WINDOW[_HALO] * load(scratch, start)
    for tap in range(1, _HALO + 1):
        total += _WINDOW[_HALO + tap] * (load(scratch, start - tap) + load(scratch, start + tap))
    return total


@inline
def _ring(row: int, stride: int) -> int:
    return (_BLURRED + row % SSIM_TAPS * _PARTIALS) * stride + LANES


@inline
def _similarity(x: Floats, y: Floats, row: int, scratch: Floats) -> Lanes:
    """Sums 1 - SSIM over a row, and puts SSIM's derivatives by the local means of x, x^2 and xy in the ring."""
    (height, width), stride = x.shape, scratch.shape[1]
    for column in range(0, width, LANES):
        mean_x = mean_y = squares = product = full(0)
        for near in range(max(row - _HALO, 0), min(row + _HALO + 1, height)):
            a, b = (
                load_some(x, near * width + column, width - column),
                load_some(y, near * width + column, width - column),
            )
            tap = _WINDOW[np.uint64(near - row + _HALO)]
            wa, wb = tap * a, tap * b
            mean_x, mean_y, squares, product = mean_x + wa, mean_y + wb, squares + (wa * a + wb * b), product + wa * b
        for k, blurred in enumerate((mean_x, mean_y, squares, product)):
            store(scratch, k * stride + LANES + column, blurred)
    total, ring = full(0), _ring(row, stride)
    for column in range(0, width, LANES):
        start = LANES + column
        mean_x, mean_y = _blur_across(scratch, start), _blur_across(scratch, start + stride)
        squares, product = _blur_across(scratch, start + 2 * stride), _blur_across(scratch, start + 3 * stride)
        both, either = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
        light, structure = 2 * both + SSIM_C1, 2 * (product - both) + SSIM_C2
        light_norm, structure_norm = either + SSIM_C1, squares - either + SSIM_C2
        inside = lane_numbers() < width - column
        scale = where(inside, 1 / (light_norm * structure_norm), 0)
        ssim = light * structure * scale
        total += where(inside, 1 - ssim, 0)
        by_mean = mean_y * (structure - light) + mean_x * ssim * (light_norm - structure_norm)
        store(scratch, ring + column, 2 * scale * by_mean)
        store(scratch, ring + stride + column, -ssim * light_norm * scale)
        store(scratch, ring + 2 * stride + column, 2 * light * scale)
    return total


@inline
def _color_gradient(x: Floats, y: Floats, row: int, scratch: Floats, l1: float, ssim: float, out: Floats) -> Lanes:
    """Writes a row of the gradient, by blurring the ring's derivatives. Sums the row's absolute errors."""
    (height, width), stride = x.shape, scratch.shape[1]
    first = max(row - _HALO, 0)
    for column in range(0, width, LANES):
        by_mean = by_square = by_product = full(0)
        ring = _ring(first, stride)
        for near in range(first, min(row + _HALO + 1, height)):
            tap = _WINDOW[np.uint64(near - row + _HALO)]
            by_mean += tap * load(scratch, ring + column)
            by_square += tap * load(scratch, ring + stride + column)
            by_product += tap * load(scratch, ring + 2 * stride + column)
            ring = ring + _PARTIALS * stride if ring < _ring(SSIM_TAPS - 1, stride) else _ring(0, stride)
        for k, blurred in enumerate((by_mean, by_square, by_product)):
            store(scratch, k * stride + LANES + column, blurred)
    total = full(0)
    for column in range(0, width, LANES):
        start, place, count = LANES + column, row * width + column, width - column
        a, b = load_some(x, place, count), load_some(y, place, count)
        by_x = _blur_across(scratch, start) + 2 * a * _blur_across(scratch, start + stride)
        by_x += b * _blur_across(scratch, start + 2 * stride)
        store_some(out, place, where(a > b, l1, where(a < b, -l1, 0)) - ssim * by_x, count)
        total += abs(a - b)
    return total


@inline
def _cross_entropy(x: Floats, y: Floats, start: int, end: int, factor: float, out: Floats) -> Lanes:
    total = full(0)
    for place in range(start, end, LANES):
        p, wanted = load_some(x, place, end - place), load_some(y, place, end - place)
        yes, no = maximum(p, 0) + PROBABILITY_FLOOR, maximum(1 - p, 0) + PROBABILITY_FLOOR
        total -= where(lane_numbers() < end - place, wanted * log2(yes) + (1 - wanted) * log2(no), 0)
        store_some(out, place, factor * ((1 - wanted) / no - wanted / yes), end - place)
    return total * (factor / LOG2_E)


@parallel
def _strip_loss(
    task: int,
    image: Floats,
    target: Floats,
    factors: tuple[float, float, float],
    scratch: Floats,
    gradient: Floats,
    losses: NDArray[np.float32],
) -> None:
    _, height, width = image.shape
    strips, (l1, ssim, bce) = -(-height // _STRIP), factors
    channel, strip = task // strips, task % strips
    top, bottom = strip * height // strips, (strip + 1) * height // strips
    x, y, out = image[channel], target[channel], gradient[channel]
    total = full(0)
    if channel == 3:
        total = _cross_entropy(x, y, top * width, bottom * width, bce, out)
    else:
        for row in range(max(top - _HALO, 0), bottom + _HALO):
            if row < height:
                dissimilarity = _similarity(x, y, row, scratch[task])
                if top <= row < bottom:
                    total += ssim * dissimilarity
            if row - _HALO >= top:
                total += l1 * _color_gradient(x, y, row - _HALO, scratch[task], l1, ssim, out)
    store(losses, task * LANES, total)
