"""From groups of Gaussians to `Objects`: complete, and each a part of the smallest that holds it."""

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy.spatial import KDTree
from torch import Tensor

from perceptual_laga.language.consensus import containment, shared_weight
from perceptual_laga.language.evidence import Evidence, Group
from perceptual_laga.language.field import LEVELS, Objects

_NEIGHBOURS = 8


def parents_of(shared: Float[np.ndarray, "n n"]) -> np.ndarray:
    """For each group, the lightest heavier one that shares most of its weight, or -1."""
    weights, holds = shared.diagonal(), containment(shared)
    return np.array([np.flatnonzero(row)[weights[row].argmin()] if row.any() else -1 for row in holds], int)


def assemble(
    groups: list[Group], evidence: Evidence, means: Float[Tensor, "gaussians 3"], seen: Bool[Tensor, "gaussians"]
) -> Objects:
    """Object i is `groups[i]`, with its parts and with the faint Gaussians among its own that got no vote."""
    shared = shared_weight(groups, evidence)
    parents = parents_of(shared)
    voted, places = np.flatnonzero(evidence.weight), means.cpu().numpy()
    unvoted = np.flatnonzero(seen.numpy() & (evidence.weight == 0))
    nearest = KDTree(places[voted]).query(places[unvoted], k=range(1, _NEIGHBOURS + 1), workers=-1)[1]
    neighbours = np.append(voted, -1)[nearest]  # The last entry stands for a neighbour that does not exist.

    rows = [group.gaussians for group in groups]
    by_weight = shared.diagonal().argsort()
    for index in by_weight:
        member = np.zeros(len(places) + 1, bool)
        member[rows[index]] = True
        member[unvoted[member[neighbours].mean(axis=1) > 0.5]] = True
        rows[index] = np.flatnonzero(member)
        if parents[index] >= 0:
            rows[parents[index]] = np.concatenate([rows[parents[index]], rows[index]])
    levels = np.zeros(len(groups), int)
    for index in by_weight[::-1]:
        levels[index] = 0 if parents[index] < 0 else min(levels[parents[index]] + 1, len(LEVELS) - 1)
    return Objects.of(
        list(map(torch.from_numpy, rows)), len(places), torch.from_numpy(levels), torch.from_numpy(parents)
    )
