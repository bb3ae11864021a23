"""Where to ask SAM. A grid steps over small things, and a point on a many-coloured thing finds only one colour."""

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from scipy import ndimage
from skimage.segmentation import felzenszwalb, find_boundaries
from torch import Tensor

from perceptual_laga.language.masks import GRID, MIN_AREA, Masks, bounds, count_above, holes
from perceptual_laga.language.models import Proposals

_MOST_PATCHES, _MOST_BOXES = 140, 80
_SUPPORT_AREAS = (0.01, 0.04, 0.16)
"""Shares of the photo, above which a mask may be what smaller things stand on or in front of."""


def grid_points(side: int) -> Float[Tensor, "n 2"]:
    steps = (torch.arange(side) + 0.5) / side
    return torch.cartesian_prod(steps, steps)


def patch_points(rgb: Float[Tensor, "3 grid grid"]) -> Float[Tensor, "n 2"]:
    """The innermost point of each patch of even colour, thickest patches first: few on a wall, many in clutter."""
    patches = felzenszwalb(rgb.permute(1, 2, 0).numpy(), scale=100, sigma=0.5, min_size=MIN_AREA)
    depth = ndimage.distance_transform_edt(np.pad(~find_boundaries(patches), 1))[1:-1, 1:-1]
    centres = np.array(ndimage.maximum_position(depth, patches, np.unique(patches)))
    centres = centres[np.argsort(-depth[tuple(centres.T)], kind="stable")[:_MOST_PATCHES]]
    return (torch.from_numpy(centres).flip(1).float() + 0.5) / GRID


def times_covered(points: Float[Tensor, "n 2"], proposals: Proposals) -> Int[Tensor, "n"]:
    """For each point, the number of prompts whose finest mask holds it. On the CPU."""
    x, y = (points * GRID).long().to(proposals.logits.device).T
    finest = count_above(proposals.logits, 0).argmin(dim=1)
    return (proposals.logits[:, :, y, x].take_along_dim(finest[:, None, None], dim=1) > 0).sum(dim=(0, 1)).cpu()


def standout_boxes(masks: Masks) -> Float[Tensor, "n 4"]:
    """Boxes around what stands out: holes in large masks, gaps between them, and clumps of small ones."""
    inside, shares = masks.inside.numpy(), masks.shares
    regions = [holes(mask) for mask in inside[shares > _SUPPORT_AREAS[0]]]
    for least in _SUPPORT_AREAS:
        regions.append(ndimage.binary_opening(~inside[shares > least].any(axis=0)))
        regions.append(ndimage.binary_closing(inside[shares <= least].any(axis=0), iterations=2))
    pieces = []
    for region in regions:
        labels, _ = ndimage.label(region)
        sizes = np.bincount(labels.ravel())
        pieces += [labels == label for label in np.flatnonzero(sizes >= 2 * MIN_AREA) if label]
    pieces.sort(key=np.count_nonzero, reverse=True)
    return distinct_boxes(torch.from_numpy(np.array([np.ones((GRID, GRID), bool), *pieces])))[:_MOST_BOXES]


def distinct_boxes(regions: Bool[Tensor, "n grid grid"]) -> Float[Tensor, "m 4"]:
    """The regions' boxes, less those whose every side is within a twentieth of an earlier one's."""
    boxes = bounds(regions)
    sizes = (boxes[:, 2:] - boxes[:, :2]).repeat(1, 2)
    alike = ((boxes[:, None] - boxes).abs() <= 0.05 * sizes).all(dim=2)
    return boxes[~alike.tril(-1).any(dim=1)]
