"""What each photo sees. With the geometry frozen, a photo is a fixed sparse matrix from Gaussians to pixels."""

import numpy as np
from jaxtyping import Bool
from scipy import sparse
from torch import Tensor

from perceptual_laga import compute
from perceptual_laga.language.masks import GRID
from perceptual_laga.splat.camera import Camera
from perceptual_laga.splat.gaussians import Gaussians

_HEAVIEST, LONGEST_SIDE = 8, 1024


def blend_matrix(gaussians: Gaussians, camera: Camera, kept: Bool[Tensor, "grid grid"]) -> sparse.csr_array:
    """[cells of the masks' grid, Gaussians]: each kept cell's mean blend weights, of the heaviest few."""
    # At the grid's own size the renderer's blur would swell small Gaussians, so each cell gets whole pixels.
    camera = camera.within(LONGEST_SIDE)
    across, down = max(1, round(camera.width / GRID)), max(1, round(camera.height / GRID))
    heaviest = compute.heaviest(gaussians, camera.resized(GRID * across, GRID * down), _HEAVIEST)
    ids, weights = (
        tensor.view(GRID, down, GRID, across * _HEAVIEST).transpose(1, 2).flatten().cpu().numpy()
        for tensor in (heaviest.ids.int(), heaviest.weights / (across * down))
    )
    starts = np.arange(GRID * GRID + 1, dtype=np.int32) * (across * down * _HEAVIEST)
    weights *= kept.numpy().repeat(starts[1])
    # By way of columns, since that sorts in linear time.
    matrix = sparse.csr_array((weights, ids, starts), shape=(GRID * GRID, len(gaussians))).tocsc()
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix.tocsr()
