"""The key photos' masks, lifted onto the Gaussians."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Bool
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from perceptual_laga.language.crops import is_backdrop
from perceptual_laga.language.masks import GRID, Masks

Indices = NDArray[np.integer]

_DOUBT = 0.1


@dataclass(frozen=True, eq=False)
class KeyPhoto:
    index: int
    """Among the training photos."""
    blend: sparse.csr_array
    """[cells, Gaussians]."""
    masks: Masks

    def silhouettes(self, objects: sparse.csr_array) -> Bool[Tensor, "objects grid grid"]:
        """Where each set of Gaussians, a row of `objects`, makes up most of what the photo shows."""
        shares = sparse.diags_array(1 / np.maximum(self.blend.sum(axis=1), 0.25)) @ (self.blend @ objects.T)
        return torch.from_numpy((shares > 0.5).T.toarray(order="C")).view(-1, GRID, GRID)


@dataclass(frozen=True, eq=False)
class Group:
    """An object, and the masks that show it."""

    gaussians: Indices
    masks: Indices
    """Counted through all key photos, as in `Evidence`."""


def membership(groups: list[Group], gaussians: int) -> sparse.csr_array:
    """[groups, Gaussians], one where a Gaussian belongs."""
    columns = np.concatenate([np.empty(0, int), *(group.gaussians for group in groups)])
    starts = np.cumsum([0, *(len(group.gaussians) for group in groups)])
    return sparse.csr_array((np.ones(len(columns), np.float32), columns, starts), shape=(len(groups), gaussians))


class Evidence:
    """Rendering is linear, so a Gaussian's blend weight inside a mask, in cells, is its vote for that mask."""

    def __init__(self, photos: list[KeyPhoto]) -> None:
        self.photos = photos
        counts = [len(photo.masks) for photo in photos]
        self.starts = np.cumsum([0, *counts])
        self.photo_of = np.repeat(np.arange(len(photos)), counts)
        """Each mask's place in `photos`."""
        self.quality = np.concatenate([photo.masks.quality.numpy() for photo in photos])
        self.shown = np.stack([photo.blend.sum(axis=0) for photo in photos], axis=1)
        """[Gaussians, photos]: the whole weight of each in each."""
        self.weight = self.shown.sum(axis=1)

    @cached_property
    def covered(self) -> NDArray[np.floating]:
        """Each mask's share of its photo."""
        return np.concatenate([photo.masks.inside.numpy().mean(axis=(1, 2), dtype=np.float32) for photo in self.photos])

    @cached_property
    def backdrops(self) -> NDArray[np.bool_]:
        return np.array([is_backdrop(mask) for photo in self.photos for mask in photo.masks.inside.numpy()], bool)

    @cached_property
    def votes(self) -> sparse.csr_array:
        """[masks, Gaussians]."""
        covered = (sparse.csr_array(photo.masks.coverage.flatten(1).numpy()) for photo in self.photos)
        parts = [cells.astype(np.float32) @ photo.blend for cells, photo in zip(covered, self.photos, strict=True)]
        return sparse.vstack(parts, format="csr") * np.float32(1 / 255)

    @cached_property
    def areas(self) -> NDArray[np.floating]:
        """Of each mask, in cells' worth of blend weight."""
        return self.votes.sum(axis=1)

    @cached_property
    def _votes_by_gaussian(self) -> sparse.csr_array:
        return self.votes.T.tocsr()

    def elect(self, masks: Indices) -> Indices:
        """The Gaussians that have most of their weight in these masks' photos inside the masks.

        The other photos count a little against each, so that a glimpse of something through an object is not enough.
        """
        votes = self.votes[masks]
        inside = np.bincount(votes.indices, votes.data)
        voters = np.flatnonzero(inside)
        needed = 0.5 * np.bincount(self.photo_of[masks], minlength=len(self.photos)) + _DOUBT / len(self.photos)
        return voters[inside[voters] > self.shown[voters] @ needed.astype(np.float32)]

    def compare(self, gaussians: Indices) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
        """The IoU of each mask with these Gaussians as its photo shows them, and their area in each photo."""
        shared, area = self._votes_by_gaussian[gaussians].sum(axis=0), self.shown[gaussians].sum(axis=0)
        return shared / (self.areas + area[self.photo_of] - shared + 1e-6), area
