"""The key photos' masks, lifted onto the Gaussians."""

import numpy as np
import torch
from jaxtyping import Bool
from scipy import sparse
from torch import Tensor

from perceptual_laga.language.masks import GRID, Masks, is_backdrop
from perceptual_laga.language.tally import Group, Tally, membership


class KeyPhoto:
    """Making one does all the work that needs no other photo."""

    def __init__(self, index: int, blend: sparse.csr_array, masks: Masks) -> None:
        self.index = index
        """Among the training photos."""
        self.blend = blend
        """[cells, Gaussians]. It stays on the rank that made it, to which `ranks.share_out` deals this photo again."""
        self.masks = masks
        coverage = masks.coverage.flatten(1).numpy()
        cells = membership([np.flatnonzero(row != 0) for row in coverage], GRID * GRID)
        cells.data = coverage[coverage != 0] * np.float32(1 / 255)
        self.votes = cells @ blend
        self.shown = membership([np.arange(GRID * GRID)], GRID * GRID) @ blend
        self.shares = masks.shares
        self.backdrops = np.array(list(map(is_backdrop, masks.inside.numpy())), bool)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "blend"}

    def silhouettes(self, holders: sparse.csr_array) -> Bool[Tensor, "objects grid grid"]:
        """Where each set of Gaussians, a column of `holders`, makes up most of what the photo shows."""
        held = (self.blend @ holders).tocoo()
        most = held.data > 0.5 * np.maximum(self.blend.sum(axis=1), 0.25)[held.row]
        silhouettes = np.zeros((holders.shape[1], GRID * GRID), bool)
        silhouettes[held.col[most], held.row[most]] = True
        return torch.from_numpy(silhouettes).view(-1, GRID, GRID)


class Evidence(Tally):
    """All the key photos, with their masks counted through from the first photo to the last."""

    def __init__(self, photos: list[KeyPhoto]) -> None:
        counts = [len(photo.masks) for photo in photos]
        shown = sparse.vstack([photo.shown for photo in photos], format="csr").T.tocsr()
        votes = sparse.vstack([photo.votes for photo in photos], format="csr")
        super().__init__(votes, shown, np.repeat(np.arange(len(photos)), counts))
        self.photos = photos
        self.starts = np.cumsum([0, *counts])
        self.quality = np.concatenate([photo.masks.quality.numpy() for photo in photos])
        self.shares = np.concatenate([photo.shares for photo in photos])
        self.backdrops = np.concatenate([photo.backdrops for photo in photos])

    def holders(self, groups: list[Group]) -> sparse.csr_array:
        """[Gaussians, groups], one where a group holds a Gaussian."""
        return membership([group.gaussians for group in groups], len(self.weight)).T.tocsr()
