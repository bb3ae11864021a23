"""Heaps: groups that are only other objects. SAM gives such a mask for a box around two things."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage, sparse

from perceptual_laga import ranks
from perceptual_laga.language.evidence import Evidence, KeyPhoto
from perceptual_laga.language.masks import GRID, cut_out
from perceptual_laga.language.tally import Group, Indices, Weights, containment, membership

_COVER = 2 / 3
"""A group is made of its parts if they hold this share of its weight."""
_APART_IN = 0.4
"""It stands apart if it is in pieces in this share of the photos that show it."""
_MOSTLY = 0.8
_SURER = 0.07
"""How much better the photos must agree on a part than on its whole."""
_MAJOR_PART = 0.12
"""The share of its whole that such a part must be."""


def without_heaps(groups: list[Group], agreement: Weights, evidence: Evidence) -> list[Group]:
    """Drops what is made of things that the photos agree on much better one by one, and then what is scattered."""
    shared = evidence.shared_weight(groups)
    major = containment(shared) & (shared > _MAJOR_PART * shared.diagonal())
    surer = major & (agreement[:, None] > agreement + _SURER)
    heaps = _made_of(surer, groups, evidence)
    rest = [index for index, group in enumerate(groups) if index not in heaps and len(group.gaussians)]
    return without_scattered([groups[index] for index in rest], evidence, np.flatnonzero(surer[:, rest].any(axis=0)))


def without_scattered(groups: list[Group], evidence: Evidence, doubted: ArrayLike = ()) -> list[Group]:
    """Drops what is made of things that stand apart. The `doubted` groups need do so in only half as many photos.

    A heap that is mostly one thing has passed for that thing and taken its place, so it loses only the rest.
    """
    suspects = _made_of(containment(evidence.shared_weight(groups)), groups, evidence)
    holders = evidence.holders([groups[index] for index in suspects])

    def split(photo: KeyPhoto) -> tuple[list[int], sparse.csr_array]:
        """The number of each suspect's pieces, and the votes of all but the largest."""
        pieces = [_pieces(silhouette) for silhouette in photo.silhouettes(holders).numpy()]
        return [count for count, _ in pieces], membership([cells for _, cells in pieces], GRID**2) @ photo.blend

    counts, votes = zip(*ranks.share_out(split, evidence.photos, side_by_side=True), strict=True)
    needed = np.where(np.isin(suspects, doubted), _APART_IN / 2, _APART_IN)
    apart = (np.array(counts) > 1).sum(axis=0) > needed * (np.array(counts) > 0).sum(axis=0)
    kept, astray = dict(enumerate(groups)), sum(votes[1:], votes[0])
    for row in np.flatnonzero(apart):
        heap = groups[suspects[row]]
        weights = evidence.weight[heap.gaussians]
        main = astray[[row]].toarray()[0, heap.gaussians] < needed[row] / 2 * weights
        if np.average(main, weights=weights) > _MOSTLY:
            kept[suspects[row]] = Group(heap.gaussians[main], heap.masks)
        else:
            del kept[suspects[row]]
    return list(kept.values())


def _made_of(parts: NDArray[np.bool_], groups: list[Group], evidence: Evidence) -> list[int]:
    """The groups j that are mostly covered by the groups i with `parts[i, j]`."""
    made = []
    for index in np.flatnonzero(parts.any(axis=0)).tolist():
        covered, own = np.zeros(len(evidence.weight), bool), groups[index].gaussians
        for part in np.flatnonzero(parts[:, index]):
            covered[groups[part].gaussians] = True
        if np.average(covered[own], weights=evidence.weight[own]) > _COVER:
            made.append(index)
    return made


def _pieces(silhouette: NDArray[np.bool_]) -> tuple[int, Indices]:
    """How many separate pieces each make up a tenth of it or more, and the cells of those but the largest."""
    inside = cut_out(silhouette)
    labels = ndimage.label(ndimage.maximum_filter(inside, 3))[0][inside]
    sizes = np.bincount(labels, minlength=1)
    counted = sizes >= max(1, 0.1 * sizes.sum())
    return int(counted.sum()), np.flatnonzero(silhouette)[counted[labels] & (labels != sizes.argmax())]
