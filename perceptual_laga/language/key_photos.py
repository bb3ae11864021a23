"""Which few photos stand for the rest."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn import functional

from perceptual_laga import compute, ranks
from perceptual_laga.language.visibility import LONGEST_SIDE
from perceptual_laga.progress import Progress
from perceptual_laga.slices import thinned
from perceptual_laga.splat.camera import Camera
from perceptual_laga.splat.gaussians import Gaussians

_MOST_SURVEYED, _SAMPLE = 200, 20_000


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
    seen, rows = torch.zeros_like(gaussians.means[:, 0], dtype=torch.bool), thinned(len(gaussians), _SAMPLE)

    def profile(index: int) -> Float[Tensor, "3*sample"]:
        weights = compute.summed_weights(gaussians, cameras[index].within(LONGEST_SIDE))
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
