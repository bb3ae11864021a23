"""Objects as sets of masks that agree in 3D, each with the Gaussians that those masks vote for.

Unlike one partition for each of SAM's levels, this does not need SAM to put a thing at the same level in every photo.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from perceptual_laga.language.evidence import Evidence, Group, membership
from perceptual_laga.language.masks import MIN_AREA
from perceptual_laga.progress import Progress

_MATCH, _EXPLAINED, _SAME = 0.6, 0.75, 0.8
"""IoUs: a mask shows an object; a mask need not start an object of its own; two objects are one."""
_ROUNDS = 8
_AGREEMENT, _FEWEST_MASKS = 0.4, 3
_WITHIN = 0.8
_HEAP_COVER, _HEAP_PHOTOS, _SURER, _MAJOR_PART = 2 / 3, 0.4, 0.07, 0.12


@dataclass(frozen=True, eq=False)
class Candidate:
    group: Group
    fit: NDArray[np.floating]
    """In each key photo, the IoU of the object with its best mask."""
    area: NDArray[np.floating]
    """In each key photo, the cells that it fills."""

    @property
    def clear(self) -> NDArray[np.bool_]:
        """The photos that show enough of it for SAM to have found it."""
        return self.area >= max(MIN_AREA, 0.1 * self.area.max())

    @property
    def support(self) -> float:
        return float((self.fit * (self.fit > _MATCH))[self.clear].sum())

    @property
    def agreement(self) -> float:
        return self.support / max(1, self.clear.sum())


def _grow(evidence: Evidence, seed: int) -> tuple[Candidate, NDArray[np.floating]]:
    """The object that a mask starts, and its IoU with every mask.

    Votes and matches in turn. Each photo that joins shows more of the object, so it grows round to its back.
    """
    matched = np.array([seed])
    for _ in range(_ROUNDS):
        group = Group(evidence.elect(matched), matched)
        ious, area = evidence.compare(group.gaussians)
        order = np.lexsort((-ious, evidence.photo_of))
        best = order[np.unique(evidence.photo_of[order], return_index=True)[1]]
        matched = best[ious[best] > _MATCH]
        if not len(matched) or np.array_equal(matched, group.masks):
            break
    fit = np.zeros(len(area))
    fit[evidence.photo_of[best]] = ious[best]
    return Candidate(group, fit, area), ious


def candidates(evidence: Evidence, progress: Progress) -> list[Candidate]:
    """Every distinct object that some mask starts, best supported first."""
    if not len(evidence.quality):
        return []
    explained, found = np.zeros(len(evidence.quality), bool), []
    for seed in progress.track(np.argsort(-evidence.quality, kind="stable"), "Matching masks"):
        if not explained[seed]:
            candidate, ious = _grow(evidence, seed)
            explained |= ious > _EXPLAINED
            if candidate.support > 0:
                found.append(candidate)
    found.sort(key=lambda candidate: -candidate.support)
    shared = shared_weight([candidate.group for candidate in found], evidence)
    same = shared > _SAME * (shared.diagonal() + shared.diagonal()[:, None] - shared)
    kept: list[int] = []
    for index in range(len(found)):
        if not same[index, kept].any():
            kept.append(index)
    return [found[index] for index in kept]


def confirmed(evidence: Evidence, progress: Progress) -> list[Group]:
    """The objects that many of the photos that show them agree on."""
    least = min(_FEWEST_MASKS, -(-len(evidence.photos) // 4))
    agreed = [c for c in candidates(evidence, progress) if c.agreement > _AGREEMENT and len(c.group.masks) >= least]
    groups, agreement = [c.group for c in agreed], np.array([c.agreement for c in agreed])
    # Two things that touch are a heap too, if the photos agree on each of them much better than on the pair.
    shared = shared_weight(groups, evidence)
    surer = (agreement[:, None] > agreement + _SURER) & (shared > _MAJOR_PART * shared.diagonal())
    heaps = _made_of(containment(shared) & surer, groups, evidence)
    return without_heaps([group for index, group in enumerate(groups) if index not in heaps], evidence)


def without_heaps(groups: list[Group], evidence: Evidence) -> list[Group]:
    """Drops what is only other objects that stand apart. SAM gives such a mask for a box around two things."""
    suspects = _made_of(containment(shared_weight(groups, evidence)), groups, evidence)
    members = membership([groups[index] for index in suspects], len(evidence.weight))
    pieces = np.array([list(map(_pieces, photo.silhouettes(members).numpy())) for photo in evidence.photos])
    apart = (pieces > 1).sum(axis=0) > _HEAP_PHOTOS * (pieces > 0).sum(axis=0)
    heaps = {index for index, is_heap in zip(suspects, apart, strict=True) if is_heap}
    return [group for index, group in enumerate(groups) if index not in heaps]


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


def _pieces(silhouette: NDArray[np.bool_]) -> int:
    """How many separate pieces each make up a tenth of it or more."""
    labels, _ = ndimage.label(ndimage.maximum_filter(silhouette, 3))
    sizes = np.bincount(labels[silhouette])
    return int((sizes >= max(1, 0.1 * sizes.sum())).sum())


def containment(shared: NDArray[np.floating]) -> NDArray[np.bool_]:
    """[i, j]: group j is heavier than group i, and has most of its weight."""
    weights = shared.diagonal()
    return (shared > _WITHIN * weights[:, None]) & (weights > weights[:, None])


def shared_weight(groups: list[Group], evidence: Evidence) -> NDArray[np.floating]:
    """[groups, groups]: the blend weight, over all key photos, of the Gaussians that both hold."""
    members = membership(groups, len(evidence.weight))
    return (members.multiply(evidence.weight).tocsr() @ members.T).toarray()
