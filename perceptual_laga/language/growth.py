"""Grows objects from masks, many at a time and on the device."""

from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from perceptual_laga import ranks
from perceptual_laga.language.masks import MIN_AREA
from perceptual_laga.language.tally import DOUBT, MAJORITY, Indices, Tally, Weights, iou
from perceptual_laga.progress import Progress
from perceptual_laga.slices import batches

_MATCH, _EXPLAINED = 0.6, 0.75
"""IoUs: a mask shows an object; a mask need not start an object of its own."""
_ROUNDS = 8
_SEEDS_AT_ONCE = {"cpu": 32, "cuda": 256}
_WAVE = 256
"""So many masks are grown before any is spared because another explains it."""


@dataclass(frozen=True, eq=False)
class Candidate:
    masks: Indices
    """Those that elect it: one from each of some photos."""
    explains: Indices
    """All the masks that show just the same."""
    fit: Weights
    """In each key photo, the IoU of the object with its best mask."""
    area: Weights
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


def grow(tally: Tally, seeds: Indices, device: torch.device, progress: Progress) -> list[Candidate]:
    """The object that each mask starts, in this order, unless an earlier one explains it."""
    growth, explained, found = _Growth(tally, device), np.zeros(len(seeds), bool), []
    size = min(_SEEDS_AT_ONCE[device.type], -(-_WAVE // ranks.count()))
    for rows in progress.track(batches(len(seeds), _WAVE), "Matching masks"):
        wave = seeds[rows][~explained[seeds[rows]]]
        parts = [wave[some] for some in batches(len(wave), size)]
        grown = chain.from_iterable(ranks.share_out(growth, parts, side_by_side=True))
        for seed, candidate in zip(wave, grown, strict=True):
            if not explained[seed]:
                explained[candidate.explains] = True
                found.append(candidate)
    return found


class _Sparse:
    """A sparse matrix on a device, to multiply dense ones by."""

    def __init__(self, matrix: sparse.csr_array, device: torch.device) -> None:
        parts = matrix.indices, matrix.indptr[:-1], matrix.data
        self._columns, self._starts, self._values = (torch.from_numpy(part).to(device) for part in parts)

    def __matmul__(self, dense: Float[Tensor, "columns n"]) -> Float[Tensor, "rows n"]:
        return functional.embedding_bag(self._columns, dense, self._starts, mode="sum", per_sample_weights=self._values)


class _Growth:
    """Votes and matches in turn. Each photo that joins shows more of the object, so it grows round to its back."""

    def __init__(self, tally: Tally, device: torch.device) -> None:
        # A whole photo is one more mask, so that one product gives both the votes and what they are measured against.
        both = sparse.vstack([tally.votes, tally.shown.T.tocsr()], format="csr")
        self._by_mask, self._by_gaussian = _Sparse(both, device), _Sparse(both.T.tocsr(), device)
        self._areas, self._photo_of = (torch.from_numpy(array).to(device) for array in (tally.areas, tally.photo_of))
        self._photos = tally.shown.shape[1]

    def __call__(self, seeds: Indices) -> list[Candidate]:
        growing = torch.arange(len(seeds), device=self._areas.device)
        matched = self._areas.new_zeros(len(self._areas), len(seeds))
        matched[torch.from_numpy(seeds).to(growing), growing] = 1
        masks, ious = torch.empty_like(matched), torch.empty_like(matched)
        fit, area = matched.new_empty(2, self._photos, len(seeds))
        for _ in range(_ROUNDS):
            masks[:, growing] = matched
            ious[:, growing], area[:, growing] = self._compare(self._elect(matched))
            fit[:, growing], best = self._best_in_each_photo(ious[:, growing])
            (changed,) = (best.any(dim=0) & (best != matched).any(dim=0)).nonzero(as_tuple=True)
            if not len(changed):
                break
            growing, matched = growing[changed], best[:, changed]
        columns = (x.T.cpu().numpy() for x in (masks > 0, ious > _EXPLAINED, fit, area))
        return [Candidate(np.flatnonzero(a), np.flatnonzero(b), c, d) for a, b, c, d in zip(*columns, strict=True)]

    def _elect(self, matched: Float[Tensor, "masks seeds"]) -> Float[Tensor, "gaussians seeds"]:
        """`Tally.elect`, as zeros and ones."""
        needed = matched.new_full((self._photos, matched.shape[1]), DOUBT / self._photos)
        needed.index_add_(0, self._photo_of, matched, alpha=MAJORITY)
        return (self._by_gaussian @ torch.cat([matched, -needed])).gt_(0)

    def _compare(
        self, members: Float[Tensor, "gaussians seeds"]
    ) -> tuple[Float[Tensor, "masks seeds"], Float[Tensor, "photos seeds"]]:
        """The IoU of each mask with the members as its photo shows them, and their area in each photo."""
        shared, area = (self._by_mask @ members).tensor_split([len(self._areas)])
        return iou(shared, self._areas[:, None], area[self._photo_of]), area

    def _best_in_each_photo(
        self, ious: Float[Tensor, "masks seeds"]
    ) -> tuple[Float[Tensor, "photos seeds"], Float[Tensor, "masks seeds"]]:
        """Each photo's best IoU, and ones at the masks that have it and are a match."""
        photos = self._photo_of[:, None].expand_as(ious)
        fit = ious.new_zeros(self._photos, ious.shape[1]).scatter_reduce_(0, photos, ious, "amax")
        return fit, ((ious == fit[self._photo_of]) & (ious > _MATCH)).float()
