"""Rendering is linear, so a Gaussian's blend weight inside a mask, in cells, is its vote for that mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from perceptual_laga import ranks
from perceptual_laga.slices import batches

Indices = NDArray[np.integer]
Weights = NDArray[np.floating]
Areas = TypeVar("Areas", Weights, Tensor)

MAJORITY = 0.5
DOUBT = 0.1
"""All the photos count this much against a Gaussian, so that a glimpse of it through an object is not enough."""
_WITHIN = 0.8
_ELECTIONS_AT_ONCE = 32


@dataclass(frozen=True, eq=False)
class Group:
    """An object, and the masks that show it."""

    gaussians: Indices
    masks: Indices
    """Counted through all key photos."""


def membership(sets: Sequence[Indices], count: int) -> sparse.csr_array:
    """[sets, count], one where an index belongs."""
    columns = np.concatenate([np.empty(0, np.int32), *sets], dtype=np.int32)
    starts = np.cumsum([0, *map(len, sets)], dtype=np.int32)  # A wider type would spread to all that it multiplies.
    return sparse.csr_array((np.ones(len(columns), np.float32), columns, starts), shape=(len(sets), count))


def iou(shared: Areas, first: Areas, second: Areas) -> Areas:
    return shared / (first + second - shared + 1e-6)


class Tally:
    """The votes of all the Gaussians, or of a `sample` of them."""

    def __init__(self, votes: sparse.csr_array, shown: sparse.csr_array, photo_of: Indices) -> None:
        self.votes = votes
        """[masks, Gaussians]."""
        self.shown = shown
        """[Gaussians, photos]: the whole weight of each in each."""
        self.photo_of = photo_of
        """Each mask's photo, in rising order."""
        self.weight = shown @ np.ones(shown.shape[1], np.float32)
        self.areas = votes.sum(axis=1)
        """Of each mask, in cells' worth of blend weight."""

    def sample(self, per_mask: float) -> "Tally":
        """At most so many Gaussians a mask, however small the mask or many the Gaussians, each standing for its like.

        A Gaussian's chance follows its share of each mask, and its weights are divided by that chance.
        """
        chances = np.minimum(per_mask / np.maximum(self.areas, 1) @ self.votes, 1)
        # Even steps vary less than random draws, since Gaussians that are stored together mostly lie together.
        chosen = np.flatnonzero(np.diff(np.floor(chances.cumsum(dtype=np.float64)), prepend=0))
        scales = 1 / chances[chosen]
        votes, shown = self.votes[:, chosen], self.shown[chosen]
        votes.data *= scales[votes.indices]
        shown.data *= scales.repeat(np.diff(shown.indptr))
        return Tally(votes, shown, self.photo_of)

    def elect(self, masks: Sequence[Indices]) -> list[Group]:
        """For each set of masks, the Gaussians that have most of their weight in those photos inside those masks."""
        chunks = [masks[some] for some in batches(len(masks), _ELECTIONS_AT_ONCE)]
        return [group for groups in ranks.share_out(self._elect, chunks, side_by_side=True) for group in groups]

    def _elect(self, masks: Sequence[Indices]) -> list[Group]:
        inside, photos, groups = membership(masks, len(self.areas)) @ self.votes, self.shown.shape[1], []
        for own, start, end in zip(masks, inside.indptr, inside.indptr[1:], strict=False):
            voters = inside.indices[start:end]
            needed = MAJORITY * np.bincount(self.photo_of[own], minlength=photos) + DOUBT / photos
            elected = inside.data[start:end] > self.shown[voters] @ needed.astype(np.float32)
            groups.append(Group(np.sort(voters[elected]), own))
        return groups

    def fits(self, group: Group) -> Weights:
        """The IoU of each of a group's masks with its Gaussians, as that mask's photo shows them."""
        member = np.zeros(len(self.weight), np.float32)
        member[group.gaussians] = 1
        shared, area = self.votes[group.masks] @ member, self.shown[group.gaussians].sum(axis=0)
        return iou(shared, self.areas[group.masks], area[self.photo_of[group.masks]])

    def shared_weight(self, groups: list[Group]) -> Weights:
        """[groups, groups]: the blend weight, over all key photos, of the Gaussians that both hold."""
        members = membership([group.gaussians for group in groups], len(self.weight))
        holders = members.T.tocsr()
        members.data = self.weight[members.indices]
        return (members @ holders).toarray()


def containment(shared: NDArray[np.floating]) -> NDArray[np.bool_]:
    """[i, j]: group j is heavier than group i, and has most of its weight."""
    weights = shared.diagonal()
    return (shared > _WITHIN * weights[:, None]) & (weights > weights[:, None])
