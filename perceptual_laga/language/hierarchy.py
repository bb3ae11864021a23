"""From groups of Gaussians to `Objects`: complete, and each a part of the smallest that holds it."""

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree
from torch import Tensor

from perceptual_laga.language.consensus import containment, shared_weight
from perceptual_laga.language.evidence import Evidence, Group
from perceptual_laga.language.field import LEVELS, Objects
from perceptual_laga.progress import Progress
from perceptual_laga.splat.gaussians import Gaussians

_NEIGHBOURS, _FURTHEST, _STRAY_BELOW, _WIDE = 8, 3.0, 0.4, 0.5


def parents_of(shared: Float[np.ndarray, "n n"]) -> np.ndarray:
    """For each group, the lightest heavier one that shares most of its weight, or -1."""
    weights, holds = shared.diagonal(), containment(shared)
    return np.array([np.flatnonzero(row)[weights[row].argmin()] if row.any() else -1 for row in holds], int)


def _neighbours(places: Float[np.ndarray, "n 3"], voted: np.ndarray, unvoted: np.ndarray) -> Int[np.ndarray, "n k"]:
    """For those Gaussians, the nearest voted ones. -1 stands for any much further than its own neighbours."""
    tree, table = KDTree(places[voted]), np.full((len(places), _NEIGHBOURS), -1, np.int32)
    ids = np.append(voted, -1)  # The tree gives the index past its last for a neighbour that does not exist.
    distances, nearest = tree.query(places[voted], k=range(2, _NEIGHBOURS + 2), workers=-1)
    table[voted], spacing = ids[nearest], np.append(distances[:, -1], 0)
    distances, nearest = tree.query(places[unvoted], k=_NEIGHBOURS, workers=-1)
    table[unvoted] = np.where(distances <= _FURTHEST * spacing[nearest], ids[nearest], -1)
    return table


def assemble(
    groups: list[Group],
    evidence: Evidence,
    gaussians: Gaussians,
    seen: Bool[Tensor, "gaussians"],
    progress: Progress,
) -> Objects:
    """Object i is `groups[i]` with its parts.

    `seen` Gaussians go with their neighbours: those that got no vote join an object that surrounds them, and those
    that lie among others leave it, if they are faint or very wide for it.
    """
    shared, places = shared_weight(groups, evidence), gaussians.means.cpu().numpy()
    widths = gaussians.scales.amax(dim=1).exp().cpu().numpy()
    parents, unvoted = parents_of(shared), np.flatnonzero(seen.numpy() & (evidence.weight == 0))
    neighbours = _neighbours(places, np.flatnonzero(evidence.weight), unvoted)
    around_unvoted = neighbours[unvoted]

    rows, inherited = [np.empty(0, int)] * len(groups), [np.empty(0, int)] * len(groups)
    by_weight = shared.diagonal().argsort()
    for index in progress.track(by_weight, "Assembling objects"):
        own, member = groups[index].gaussians, np.zeros(len(places) + 1, bool)
        member[own] = True
        radius = np.median(np.linalg.norm(places[own] - np.median(places[own], axis=0), axis=1))
        odd = (evidence.weight[own] < evidence.weight[own].mean()) | (widths[own] > _WIDE * radius)
        suspects = own[odd & seen.numpy()[own]]
        member[suspects[member[neighbours[suspects]].mean(axis=1) < _STRAY_BELOW]] = False
        member[unvoted[member[around_unvoted].mean(axis=1) > 0.5]] = True
        member[inherited[index]] = True
        rows[index] = np.flatnonzero(member)
        if parents[index] >= 0:
            inherited[parents[index]] = np.concatenate([inherited[parents[index]], rows[index]])
    levels = np.zeros(len(groups), int)
    for index in by_weight[::-1]:
        levels[index] = 0 if parents[index] < 0 else min(levels[parents[index]] + 1, len(LEVELS) - 1)
    return Objects.of(
        list(map(torch.from_numpy, rows)), len(places), torch.from_numpy(levels), torch.from_numpy(parents)
    )
