"""From groups of Gaussians to `Objects`: complete, and each a part of the smallest that holds it."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from scipy import sparse
from scipy.spatial import KDTree
from torch import Tensor

from perceptual_laga import ranks
from perceptual_laga.language.evidence import Evidence
from perceptual_laga.language.field import LEVELS, Objects
from perceptual_laga.language.tally import Group, Indices, containment
from perceptual_laga.progress import Progress
from perceptual_laga.slices import thinned
from perceptual_laga.splat.gaussians import Gaussians

_NEIGHBOURS = 8
_FURTHEST = 3.0
"""An unvoted Gaussian has no neighbour further off than this many times that one's own neighbours."""
_STRAY_BELOW = 0.4
"""The share of its neighbours that a faint or wide Gaussian needs in its object."""
_WIDE = 0.5
"""Of the object's radius."""
_ENOUGH = 4096
"""Gaussians to measure an object's radius on."""


def parents_of(shared: Float[np.ndarray, "n n"]) -> np.ndarray:
    """For each group, the lightest heavier one that shares most of its weight, or -1."""
    weights, holds = shared.diagonal(), containment(shared)
    return np.array([np.flatnonzero(row)[weights[row].argmin()] if row.any() else -1 for row in holds], int)


def assemble(groups: list[Group], members: list[Indices], evidence: Evidence) -> Objects:
    """Object i has the place of `groups[i]` in the hierarchy, and holds `members[i]` and those of all its parts."""
    shared = evidence.shared_weight(groups)
    parents, by_weight, rows = parents_of(shared), shared.diagonal().argsort(), list(members)
    for index in by_weight:
        if len(parts := np.flatnonzero(parents == index)):
            member = np.zeros(len(evidence.weight), bool)
            for own in (index, *parts):
                member[rows[own]] = True
            rows[index] = np.flatnonzero(member)
    levels = np.zeros(len(groups), int)
    for index in by_weight[::-1]:
        levels[index] = 0 if parents[index] < 0 else min(levels[parents[index]] + 1, len(LEVELS) - 1)
    return Objects.of(
        list(map(torch.from_numpy, rows)), len(evidence.weight), torch.from_numpy(levels), torch.from_numpy(parents)
    )


def with_neighbours(
    groups: list[Group], evidence: Evidence, gaussians: Gaussians, seen: Bool[Tensor, "gaussians"], progress: Progress
) -> list[Indices]:
    """Each group's Gaussians, once the `seen` ones have gone with their neighbours.

    Those that got no vote join an object that surrounds them, and those that lie among others leave it, if they are
    faint or very wide for it.
    """
    places, widths = gaussians.means.cpu().numpy(), gaussians.scales.amax(dim=1).exp().cpu().numpy()
    unvoted = np.flatnonzero(seen.numpy() & (evidence.weight == 0))
    neighbours = _neighbours(places, np.flatnonzero(evidence.weight), unvoted)
    near, rank = np.nonzero(neighbours[unvoted] >= 0)
    near = unvoted[near]
    unvoted_near = sparse.csr_array((np.ones(len(near), bool), (neighbours[near, rank], near)), [len(places)] * 2)

    def settle(group: Group) -> Indices:
        own, member = group.gaussians, np.zeros(len(places) + 1, bool)
        member[own] = True
        some = places[own[thinned(len(own), _ENOUGH)]]
        radius = np.median(np.linalg.norm(some - np.median(some, axis=0), axis=1))
        odd = (evidence.weight[own] < evidence.weight[own].mean()) | (widths[own] > _WIDE * radius)
        suspects = own[odd & seen.numpy()[own]]
        member[suspects[member[neighbours[suspects]].mean(axis=1) < _STRAY_BELOW]] = False
        own = own[member[own]] if member.any() else own  # A handful all lie among others, and are still the object.
        touched, counts = np.unique(unvoted_near[own].indices, return_counts=True)
        return np.concatenate([own, touched[counts > _NEIGHBOURS / 2]])

    return ranks.share_out(settle, groups, progress, "Assembling objects", side_by_side=True)


def _neighbours(places: Float[np.ndarray, "n 3"], voted: Indices, unvoted: Indices) -> Int[np.ndarray, "n k"]:
    """For those Gaussians, the nearest voted ones. -1 stands for any much further than its own neighbours."""
    tree = KDTree(places[voted], balanced_tree=False, compact_nodes=False)
    table = np.full((len(places), _NEIGHBOURS), -1, np.int32)

    def query(rows: Indices, first: int) -> Iterator[np.ndarray]:
        ask = partial(tree.query, k=range(first, first + _NEIGHBOURS), workers=torch.get_num_threads())
        return map(np.concatenate, zip(*ranks.share_out(ask, np.array_split(places[rows], ranks.count())), strict=True))

    ids = np.append(voted, -1)  # The tree gives the index past its last for a neighbour that does not exist.
    distances, nearest = query(voted, 2)  # The nearest is itself.
    table[voted], spacing = ids[nearest], np.append(distances[:, -1], 0)
    distances, nearest = query(unvoted, 1)
    table[unvoted] = np.where(distances <= _FURTHEST * spacing[nearest], ids[nearest], -1)
    return table
