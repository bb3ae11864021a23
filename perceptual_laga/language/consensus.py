"""Objects as sets of masks that agree in 3D, each with the Gaussians that those masks vote for.

Unlike one partition for each of SAM's levels, this does not need SAM to put a thing at the same level in every photo.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage, sparse

from perceptual_laga import ranks
from perceptual_laga.language.evidence import Evidence, KeyPhoto
from perceptual_laga.language.growth import Candidate, grow
from perceptual_laga.language.masks import GRID, cut_out
from perceptual_laga.language.tally import Group, Indices, membership
from perceptual_laga.progress import Progress

_VOTERS = 2048
"""Masks are matched on a sample of up to this many Gaussians a thing, so that a larger splat takes no longer."""
_SAME = 0.8
"""The IoU above which two objects are one."""
_AGREEMENT, _FEWEST_MASKS = 0.4, 3
_WITHIN = 0.8
_HEAP_COVER, _HEAP_PHOTOS, _SURER, _MAJOR_PART = 2 / 3, 0.4, 0.07, 0.12


def _candidates(evidence: Evidence, device: torch.device, progress: Progress) -> list[Candidate]:
    """Every distinct object that some mask starts, best supported first."""
    sample = evidence.sample(_VOTERS / len(evidence.photos))
    if not len(sample.weight):
        return []
    grown = grow(sample, np.argsort(-evidence.quality, kind="stable"), device, progress)
    found = sorted((candidate for candidate in grown if candidate.support > 0), key=lambda each: -each.support)
    shared = sample.shared_weight(sample.elect([candidate.masks for candidate in found]))
    same = shared > _SAME * (shared.diagonal() + shared.diagonal()[:, None] - shared)
    kept: list[int] = []
    for index in range(len(found)):
        if not same[index, kept].any():
            kept.append(index)
    return [found[index] for index in kept]


def proposed(evidence: Evidence, device: torch.device, progress: Progress) -> list[Group]:
    """The objects that any photo has found."""
    return _without_heaps(evidence.elect([each.masks for each in _candidates(evidence, device, progress)]), evidence)


def confirmed(evidence: Evidence, device: torch.device, progress: Progress) -> list[Group]:
    """The objects that many of the photos that show them agree on."""
    least = min(_FEWEST_MASKS, -(-len(evidence.photos) // 4))
    agreed = [c for c in _candidates(evidence, device, progress) if c.agreement > _AGREEMENT and len(c.masks) >= least]
    groups, agreement = evidence.elect([c.masks for c in agreed]), np.array([c.agreement for c in agreed])
    # Two things that touch are a heap too, if the photos agree on each of them much better than on the pair.
    shared = evidence.shared_weight(groups)
    surer = (agreement[:, None] > agreement + _SURER) & (shared > _MAJOR_PART * shared.diagonal())
    heaps = _made_of(containment(shared) & surer, groups, evidence)
    groups = [group for index, group in enumerate(groups) if index not in heaps and len(group.gaussians)]
    return _without_heaps(groups, evidence)


def _without_heaps(groups: list[Group], evidence: Evidence) -> list[Group]:
    """Drops what is only other objects that stand apart. SAM gives such a mask for a box around two things.

    A heap that is mostly one thing has passed for that thing and taken its place, so it loses only the rest.
    """
    suspects = _made_of(containment(evidence.shared_weight(groups)), groups, evidence)
    holders = evidence.holders([groups[index] for index in suspects])

    def split(photo: KeyPhoto) -> tuple[list[int], sparse.csr_array]:
        """The number of each suspect's pieces, and the votes of all but the largest."""
        pieces = [_pieces(silhouette) for silhouette in photo.silhouettes(holders).numpy()]
        return [count for count, _ in pieces], membership([cells for _, cells in pieces], GRID**2) @ photo.blend

    counts, votes = zip(*ranks.share_out(split, evidence.photos, side_by_side=True), strict=True)
    apart = (np.array(counts) > 1).sum(axis=0) > _HEAP_PHOTOS * (np.array(counts) > 0).sum(axis=0)
    kept, astray = dict(enumerate(groups)), sum(votes[1:], votes[0])
    for row in np.flatnonzero(apart):
        heap = groups[suspects[row]]
        weights = evidence.weight[heap.gaussians]
        main = astray[[row]].toarray()[0, heap.gaussians] < _HEAP_PHOTOS / 2 * weights
        if np.average(main, weights=weights) > _SAME:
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
        if np.average(covered[own], weights=evidence.weight[own]) > _HEAP_COVER:
            made.append(index)
    return made


def _pieces(silhouette: NDArray[np.bool_]) -> tuple[int, Indices]:
    """How many separate pieces each make up a tenth of it or more, and the cells of those but the largest."""
    inside = cut_out(silhouette)
    labels = ndimage.label(ndimage.maximum_filter(inside, 3))[0][inside]
    sizes = np.bincount(labels, minlength=1)
    counted = sizes >= max(1, 0.1 * sizes.sum())
    return int(counted.sum()), np.flatnonzero(silhouette)[counted[labels] & (labels != sizes.argmax())]


def containment(shared: NDArray[np.floating]) -> NDArray[np.bool_]:
    """[i, j]: group j is heavier than group i, and has most of its weight."""
    weights = shared.diagonal()
    return (shared > _WITHIN * weights[:, None]) & (weights > weights[:, None])
