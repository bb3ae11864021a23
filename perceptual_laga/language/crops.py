"""The pictures of masks that the encoder is shown: placed on the CPU, and cut on the photo's device."""

import numpy as np
import torch
from jaxtyping import Bool, Float, UInt8
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from perceptual_laga.language.masks import GRID, bounds, holes, inside_of, is_backdrop

Photo = Float[Tensor, "3 height width"]
Coverage = UInt8[Tensor, "n grid grid"]
Crops = Float[Tensor, "n 3 size size"]
Pairs = Float[Tensor, "n 2"]

_MARGIN, _FADE = 1.2, 0.55
_CONTEXT_DETAIL, _PAINT_DETAIL = 28, 12
_WINDOW_SHARE = 0.9


def blanked(photo: Photo, coverage: Coverage, size: int) -> Crops:
    """The paper's: the mask's box, padded square, and black outside the mask."""
    centres, sides = _squares(photo, coverage)
    colors, inside = _cut(photo, coverage[:, None], centres, sides, size)
    return colors * inside


def in_context(photo: Photo, coverage: Coverage, size: int) -> Crops:
    """The object, sharp, before its surroundings, blurred and faded so that they hint and cannot be named themselves.

    The encoder can name a thing by its outline alone, so it would take a table for what stands on it. Holes in a mask
    are therefore painted over, and a backdrop is shown in close-up.
    """
    centres, sides = _squares(photo, coverage)
    whole, painted, backdrops = torch.tensor(photo.shape[:0:-1]), torch.zeros_like(coverage), []
    sides = (_MARGIN * sides).minimum(whole)
    centres = centres.clamp(sides / 2, whole - sides / 2)
    for row, mask in enumerate(inside_of(coverage).numpy()):
        if is_backdrop(mask):
            centres[row], sides[row] = (fraction * whole for fraction in _clearest_window(mask))
            backdrops.append(row)
        elif (enclosed := holes(mask)).any():
            painted[row] = 255 * torch.from_numpy(ndimage.binary_dilation(enclosed) & (mask | enclosed))
    colors, layers = _cut(photo, torch.stack([coverage, painted], dim=1), centres, sides, size)
    inside, hidden = layers.split(1, dim=1)
    inside[backdrops] = 1
    known = inside * (1 - hidden) * torch.cat([colors, torch.ones_like(inside)], dim=1)
    paint = _blurred(known, _PAINT_DETAIL) + 0.01 * known.mean(dim=(2, 3), keepdim=True)
    surroundings = _blurred(colors, _CONTEXT_DETAIL).lerp(torch.ones_like(colors), _FADE)
    return surroundings.lerp(colors, inside).lerp(paint[:, :3] / paint[:, 3:].clamp_min(1e-12), hidden)


def _clearest_window(mask: Bool[np.ndarray, "grid grid"]) -> tuple[Float[Tensor, "2"], float]:
    """The centre and side, as fractions of the photo, of the largest window that shows little but the mask."""
    for side in (GRID * eighths // 8 for eighths in (7, 6, 5, 4, 3, 2, 1)):
        whole = slice(side // 2, GRID - side // 2 + 1)
        shares = ndimage.uniform_filter(mask.astype(np.float32), side)[whole, whole]
        if shares.max() > _WINDOW_SHARE:
            break
    row, column = divmod(int(shares.argmax()), len(shares))
    return (torch.tensor([column, row]) + side / 2) / GRID, side / GRID


def _squares(photo: Photo, coverage: Coverage) -> tuple[Pairs, Pairs]:
    """The centres and sides, in pixels, of the smallest squares around the masks."""
    corners = bounds(inside_of(coverage)).view(-1, 2, 2) * torch.tensor(photo.shape[:0:-1])
    return corners.mean(dim=1), (corners[:, 1] - corners[:, 0]).amax(dim=1, keepdim=True).expand(-1, 2)


def _cut(
    photo: Photo, layers: UInt8[Tensor, "n layers grid grid"], centres: Pairs, sides: Pairs, size: int
) -> tuple[Crops, Float[Tensor, "n layers size size"]]:
    """The same windows of the photo and of layers on the masks' grid."""
    whole = torch.tensor(photo.shape[:0:-1])
    windows = torch.cat([(sides / whole).diag_embed(), (2 * centres / whole - 1)[:, :, None]], dim=2)
    places = functional.affine_grid(windows.to(photo), [len(windows), 1, size, size], align_corners=False)
    colors = []
    for window, side in zip(places.split(1), sides.amin(dim=1).tolist(), strict=True):
        source = photo[None]
        if side > 1.5 * size:  # Each large window needs the photo at a scale of its own.
            source = functional.interpolate(source, scale_factor=size / side, mode="bilinear", antialias=True)
        colors.append(functional.grid_sample(source, window, "bicubic", "border", align_corners=False))
    cut = functional.grid_sample(layers.to(photo.device) / 255, places, align_corners=False)
    return torch.cat(colors).clamp_(0, 1), cut


def _blurred(pictures: Float[Tensor, "n channels size size"], cells: int) -> Float[Tensor, "n channels size size"]:
    """With no more detail than `cells` pixels a side hold."""
    small = functional.interpolate(pictures, cells, mode="bilinear", antialias=True)
    return functional.interpolate(small, pictures.shape[2:], mode="bilinear")
