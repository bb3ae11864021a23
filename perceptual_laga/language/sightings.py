"""Shows each object to the encoder: a few crops, from directions that differ."""

import io
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, UInt8
from PIL import Image
from torch import Tensor
from torch.nn import functional

from perceptual_laga import storage
from perceptual_laga.language.crops import blanked, in_context
from perceptual_laga.language.evidence import Evidence, Group
from perceptual_laga.language.field import Sightings
from perceptual_laga.language.masks import MIN_AREA, Masks
from perceptual_laga.language.models import Encoder
from perceptual_laga.language.segmentation import BACKDROP
from perceptual_laga.language.visibility import representatives
from perceptual_laga.progress import Progress
from perceptual_laga.splat.photos import Photos

_CACHE = storage.Format("embeddings", 1)
"""The version rises whenever the same photo and masks would give other crops."""
_MOST_VIEWS = 6
_THUMBNAIL = 96


def _thumbnail(picture: Float[Tensor, "3 size size"]) -> UInt8[Tensor, "bytes"]:
    file = io.BytesIO()
    image = Image.fromarray((255 * picture).byte().permute(1, 2, 0).cpu().numpy())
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
        chosen = [self._choose(group) for group in groups]
        masks = np.concatenate([np.empty(0, int), *chosen])
        photo_of, embeddings = self.evidence.photo_of, torch.empty(len(masks), self.encoder.dim)
        thumbnails: dict[int, Tensor] = {}
        for place in progress.track(np.unique(photo_of[masks]), "Embedding objects"):
            rows = np.flatnonzero(photo_of[masks] == place)
            distinct, inverse = np.unique(masks[rows], return_inverse=True)
            photo = self.evidence.photos[place]
            embedded = self._embed(photo.index, photo.masks[(distinct - self.evidence.starts[place]).tolist()])
            embeddings[rows] = embedded["embeddings"][inverse].float()
            thumbnails.update(zip(distinct, embedded["thumbnails"], strict=True))
        return Sightings(
            owners=torch.arange(len(groups)).repeat_interleave(
                torch.tensor([len(own) for own in chosen], dtype=torch.long)
            ),
            photos=[self.photos.views[self.evidence.photos[place].index].name for place in photo_of[masks]],
            shares=torch.from_numpy(self.evidence.covered[masks]),
            backdrops=torch.from_numpy(self.evidence.backdrops[masks]),
            embeddings=embeddings,
            thumbnails=[thumbnails[mask] for mask in masks],
        )

    def _choose(self, group: Group) -> np.ndarray:
        """Some of the group's larger and better-fitting masks. A small object gets fewer."""
        if self.every_mask:
            return self._clearest_first(group.masks)
        fits = self.evidence.compare(group.gaussians)[0][group.masks]
        areas = self.evidence.areas[group.masks] * (fits >= 0.9 * np.median(fits))
        masks = group.masks[areas >= 0.25 * areas.max()]
        centre = self.means[group.gaussians].median(dim=0).values.cpu()
        views = [self.photos.views[self.evidence.photos[place].index] for place in self.evidence.photo_of[masks]]
        directions = functional.normalize(torch.stack([view.camera.position - centre for view in views]))
        count = int(np.clip(np.log2(max(areas.max() / MIN_AREA, 1)), 2, _MOST_VIEWS))
        masks = masks[representatives(directions @ directions.T, count)]
        return self._clearest_first(masks)

    def _clearest_first(self, masks: np.ndarray) -> np.ndarray:
        """By area, but close-ups of a backdrop last."""
        return masks[np.lexsort((-self.evidence.areas[masks], self.evidence.backdrops[masks]))]

    def _embed(self, index: int, masks: Masks) -> storage.Payload:
        def compute() -> storage.Payload:
            photo = self.photos.load(index).over(BACKDROP.to(self.encoder.device))
            crop = blanked if self.blank else in_context
            crops = torch.stack([crop(photo, coverage, self.encoder.size) for coverage in masks.coverage])
            return {"embeddings": self.encoder.images(crops).half().cpu(), "thumbnails": list(map(_thumbnail, crops))}

        key = storage.digest(self.encoder.identity, self.photos.digest(index), masks.coverage, self.blank)
        return storage.cached(_CACHE, key, compute)
