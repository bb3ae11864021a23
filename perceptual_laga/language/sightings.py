"""Shows each object to the encoder: a few crops, from directions that differ."""

import io
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, UInt8
from PIL import Image
from torch import Tensor
from torch.nn import functional

from perceptual_laga import ranks, storage
from perceptual_laga.language.crops import blanked, in_context
from perceptual_laga.language.evidence import Evidence
from perceptual_laga.language.field import Sightings
from perceptual_laga.language.key_photos import representatives
from perceptual_laga.language.masks import MIN_AREA
from perceptual_laga.language.models import Encoder
from perceptual_laga.language.segmentation import BACKDROP
from perceptual_laga.language.tally import Group
from perceptual_laga.progress import Progress
from perceptual_laga.splat.photos import Photos

_CACHE = storage.Format("embeddings", 2)
"""The version rises whenever the same photo and masks would give other crops."""
_MOST_VIEWS = 6
_THUMBNAIL = 96
_CROPS_AT_ONCE = {"cpu": 8, "cuda": 64}


def _thumbnail(picture: UInt8[Tensor, "3 size size"]) -> UInt8[Tensor, "bytes"]:
    file = io.BytesIO()
    image = Image.fromarray(picture.permute(1, 2, 0).numpy())
    image.resize((_THUMBNAIL, _THUMBNAIL)).save(file, "JPEG", quality=85)
    return torch.frombuffer(bytearray(file.getvalue()), dtype=torch.uint8)


@dataclass(frozen=True)
class Spotter:
    encoder: Encoder
    photos: Photos
    evidence: Evidence
    means: Float[Tensor, "gaussians 3"]
    blank: bool
    every_mask: bool

    def sightings(self, groups: list[Group], progress: Progress) -> Sightings:
        chosen = ranks.share_out(self._choose, groups, side_by_side=True)
        masks, photo_of = np.concatenate([np.empty(0, int), *chosen]), self.evidence.photo_of
        distinct, inverse = np.unique(masks, return_inverse=True)
        by_photo = [distinct[photo_of[distinct] == place] for place in np.unique(photo_of[distinct])]
        embedded = ranks.share_out(self._embed, by_photo, progress, "Embedding objects", side_by_side=True, cost=len)
        embeddings = torch.cat([torch.empty(0, self.encoder.dim), *(some["embeddings"] for some in embedded)])
        thumbnails = [thumbnail for some in embedded for thumbnail in some["thumbnails"]]
        return Sightings(
            owners=torch.arange(len(groups)).repeat_interleave(
                torch.tensor([len(own) for own in chosen], dtype=torch.long)
            ),
            photos=[self.photos.views[self.evidence.photos[place].index].name for place in photo_of[masks]],
            shares=torch.from_numpy(self.evidence.shares[masks]),
            backdrops=torch.from_numpy(self.evidence.backdrops[masks]),
            embeddings=embeddings[inverse],
            thumbnails=[thumbnails[row] for row in inverse],
        )

    def _choose(self, group: Group) -> np.ndarray:
        """Some of the group's larger and better-fitting masks. A small object gets fewer."""
        if self.every_mask:
            return self._clearest_first(group.masks)
        fits = self.evidence.fits(group)
        areas = self.evidence.areas[group.masks] * (fits >= 0.9 * np.median(fits))
        masks = group.masks[areas >= 0.25 * areas.max()]
        centre = self.means[group.gaussians].median(dim=0).values
        views = [self.photos.views[self.evidence.photos[place].index] for place in self.evidence.photo_of[masks]]
        directions = functional.normalize(torch.stack([view.camera.position - centre for view in views]))
        count = int(np.clip(np.log2(max(areas.max() / MIN_AREA, 1)), 2, _MOST_VIEWS))
        masks = masks[representatives(directions @ directions.T, count)]
        return self._clearest_first(masks)

    def _clearest_first(self, masks: np.ndarray) -> np.ndarray:
        """By area, but close-ups of a backdrop last."""
        return masks[np.lexsort((-self.evidence.areas[masks], self.evidence.backdrops[masks]))]

    def _embed(self, masks: np.ndarray) -> storage.Payload:
        """The embeddings and thumbnails of some masks of one photo."""
        place, device = self.evidence.photo_of[masks[0]], self.encoder.device
        photo, crop = self.evidence.photos[place], blanked if self.blank else in_context
        coverage = photo.masks.coverage[masks - self.evidence.starts[place]]

        def compute() -> storage.Payload:
            colors = self.photos.load(photo.index).over(BACKDROP.to(device))
            some = coverage.split(_CROPS_AT_ONCE[device.type])
            crops = torch.cat([crop(colors, batch, self.encoder.size) for batch in some])
            embeddings = self.encoder.images(crops).half().cpu()
            return {"embeddings": embeddings, "thumbnails": list(map(_thumbnail, (255 * crops).byte().cpu()))}

        key = storage.digest(self.encoder.identity, self.photos.digest(photo.index), coverage, self.blank)
        return storage.cached(_CACHE, key, compute)
