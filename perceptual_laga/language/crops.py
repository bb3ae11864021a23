"""The picture of a mask that the encoder is shown."""

import numpy as np
import torch
from jaxtyping import Bool, Float, UInt8
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from perceptual_laga.language.masks import GRID, bounds

Photo = Float[Tensor, "3 height width"]
Coverage = UInt8[Tensor, "grid grid"]
Crop = Float[Tensor, "3 size size"]

_MARGIN, _FADE = 1.2, 0.55
_CONTEXT_DETAIL, _PAINT_DETAIL = 28, 12
_BACKDROP_AREA, _WINDOW_SHARE = 0.1, 0.9


def blanked(photo: Photo, coverage: Coverage, size: int) -> Crop:
    """The paper's: the mask's box, padded square, and black outside the mask."""
    centre, sides = _box(photo, coverage)
    colors, inside = _cut(photo, coverage[None] / 255, centre, sides.max().expand(2), size)
    return colors * inside


def in_context(photo: Photo, coverage: Coverage, size: int) -> Crop:
    """The object, sharp, before its surroundings, blurred and faded so that they hint and cannot be named themselves.

    The encoder can name a thing by its outline alone, so it would take a table for what stands on it. Holes in a mask
    are therefore painted over, and a backdrop is shown in close-up.
    """
    mask, whole = coverage.numpy() > 127, torch.tensor(photo.shape[:0:-1])
    if is_backdrop(mask):
        centre, side = _clearest_window(mask)
        return _cut(photo, coverage[None], centre * whole, side * whole, size)[0]

    centre, sides = _box(photo, coverage)
    sides, filled = (_MARGIN * sides.max()).minimum(whole), ndimage.binary_fill_holes(mask)
    layers = torch.stack([coverage / 255, torch.from_numpy(ndimage.binary_dilation(filled & ~mask) & filled)])
    colors, (inside, holes) = _cut(photo, layers, centre.clamp(sides / 2, whole - sides / 2), sides, size)
    known = inside * (1 - holes) * torch.cat([colors, torch.ones_like(colors[:1])])
    paint = _blurred(known, _PAINT_DETAIL) + 0.01 * known.mean(dim=(1, 2), keepdim=True)
    surroundings = _blurred(colors, _CONTEXT_DETAIL).lerp(torch.ones_like(colors), _FADE)
    return surroundings.lerp(colors, inside).lerp(paint[:3] / paint[3].clamp_min(1e-12), holes)


def is_backdrop(mask: Bool[np.ndarray, "grid grid"]) -> bool:
    """Whether a mask is large and cut by two of the photo's borders or more, so that its shape says nothing."""
    borders = sum(edge.any() for turned in (mask, mask.T) for edge in (turned[:3], turned[-3:]))
    return bool(mask.mean() > _BACKDROP_AREA and borders >= 2)


def _clearest_window(mask: Bool[np.ndarray, "grid grid"]) -> tuple[Float[Tensor, "2"], float]:
    """The centre and side, as fractions of the photo, of the largest window that shows little but the mask."""
    for side in (GRID * eighths // 8 for eighths in (7, 6, 5, 4, 3, 2, 1)):
        whole = slice(side // 2, GRID - side // 2 + 1)
        shares = ndimage.uniform_filter(mask.astype(np.float32), side)[whole, whole]
        if shares.max() > _WINDOW_SHARE:
            break
    row, column = divmod(int(shares.argmax()), len(shares))
    return (torch.tensor([column, row]) + side / 2) / GRID, side / GRID


def _box(photo: Photo, coverage: Coverage) -> tuple[Float[Tensor, "2"], Float[Tensor, "2"]]:
    """The centre and sides, in pixels."""
    corners = bounds(coverage[None] > 127).view(2, 2) * torch.tensor(photo.shape[:0:-1])
    return corners.mean(dim=0), corners[1] - corners[0]


def _cut(
    photo: Photo, layers: Float[Tensor, "n grid grid"], centre: Float[Tensor, "2"], sides: Float[Tensor, "2"], size: int
) -> tuple[Crop, Float[Tensor, "n size size"]]:
    """The same window of the photo and of layers on the masks' grid."""
    whole, side = torch.tensor(photo.shape[:0:-1]), float(sides.min())
    window = torch.cat([(sides / whole).diag(), (2 * centre / whole - 1)[:, None]], dim=1)
    places = functional.affine_grid(window[None].to(photo), [1, 1, size, size], align_corners=False)
    if side > 1.5 * size:
        photo = functional.interpolate(photo[None], scale_factor=size / side, mode="bilinear", antialias=True)[0]
    colors = functional.grid_sample(photo[None], places, "bicubic", "border", align_corners=False)[0]
    return colors.clamp(0, 1), functional.grid_sample(layers[None].to(photo), places, align_corners=False)[0]


def _blurred(picture: Float[Tensor, "n size size"], cells: int) -> Float[Tensor, "n size size"]:
    """With no more detail than `cells` pixels a side hold."""
    small = functional.interpolate(picture[None], cells, mode="bilinear", antialias=True)
    return functional.interpolate(small, picture.shape[1:], mode="bilinear")[0]
