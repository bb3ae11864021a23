"""What each photo sees. With the geometry frozen, a photo is a fixed sparse matrix from Gaussians to pixels."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from perceptual_laga import compute, ranks
from perceptual_laga.language.masks import GRID
from perceptual_laga.progress import Progress
from perceptual_laga.splat.camera import Camera
from perceptual_laga.splat.gaussians import Gaussians

_HEAVIEST, _LONGEST_SIDE = 8, 1024
_MOST_SURVEYED, _SAMPLE = 200, 20_000


def blend_matrix(gaussians: Gaussians, camera: Camera, kept: Bool[Tensor, "grid grid"]) -> sparse.csr_array:
    """[cells of the masks' grid, Gaussians]: each kept cell's mean blend weights, of the heaviest few."""
    # At the grid's own size the renderer's blur would swell small Gaussians, so each cell gets whole pixels.
    camera = camera.within(_LONGEST_SIDE)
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


@dataclass(frozen=True, eq=False)
class Survey:
    key_photos: list[int]
    seen: Bool[Tensor, "gaussians"]
    """By any of the surveyed photos. On the CPU."""


def survey(gaussians: Gaussians, cameras: list[Camera], count: int, progress: Progress) -> Survey:
    """Chooses `count` photos so that every other is like one of them, in what it sees and from where."""
    surveyed = (
        torch.linspace(0, len(cameras) - 1, min(len(cameras), max(_MOST_SURVEYED, count))).round().long().tolist()
    )
    seen, rows = (
        torch.zeros_like(gaussians.means[:, 0], dtype=torch.bool),
        slice(0, None, len(gaussians) // _SAMPLE + 1),
    )

    def profile(index: int) -> Float[Tensor, "3*sample"]:
        weights = compute.summed_weights(gaussians, cameras[index].within(_LONGEST_SIDE))
        seen.logical_or_(weights > 0)
        rays = functional.normalize(gaussians.means[rows] - cameras[index].position.to(gaussians.device))
        return (weights[rows, None].sqrt() * rays).flatten().cpu()

    directions = functional.normalize(torch.stack(ranks.share_out(profile, surveyed, progress, "Choosing key photos")))
    chosen = ranks.once(lambda: representatives(directions @ directions.T, count))
    return Survey(sorted(surveyed[i] for i in chosen), torch.stack(ranks.gather(seen.cpu())).any(dim=0))


def representatives(similarity: Float[Tensor, "n n"], count: int) -> list[int]:
    """Greedy facility location: each choice most raises how like its nearest chosen one every item is."""
    chosen: list[int] = []
    served = torch.full((len(similarity),), -1.0)
    for _ in range(min(count, len(similarity))):
        gains = (similarity - served).clamp_min(0).sum(dim=1)
        gains[chosen] = -1
        chosen.append(int(gains.argmax()))
        served = served.maximum(similarity[chosen[-1]])
    return chosen
