"""Runs SAM on one photo, through the cache."""

from collections.abc import Callable
from functools import cached_property

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from perceptual_laga import storage
from perceptual_laga.language import prompts
from perceptual_laga.language.masks import GRID, Masks
from perceptual_laga.language.models import Embedded, Proposals, Segmenter
from perceptual_laga.splat.photos import Photos

_CACHE = storage.Format("masks", 1)
"""The version rises whenever the same photo and settings would give other masks."""
_GRID_SIDE = 8
_BATCH = 32
BACKDROP = torch.full((3,), 0.5)
"""What the models see through a transparent photo."""


class Segmentation:
    """One photo before SAM. The image encoder runs only if the cache lacks something, and then only once."""

    def __init__(self, segmenter: Segmenter, photos: Photos, index: int) -> None:
        self._segmenter, self._photos, self._index = segmenter, photos, index
        self._key = segmenter.identity, photos.digest(index)
        self._small = photos.load(index, photos.views[index].camera.resized(GRID, GRID))

    def on_grid(self, side: int) -> Masks:
        """The paper's masks."""
        return self._cached(side, lambda: self._ask(self._embedded.points, prompts.grid_points(side)))

    def explored(self) -> Masks:
        """Masks for points on the photo's patches of colour, and then for boxes around what stands out among them."""

        def explore() -> Masks:
            points = torch.cat([prompts.grid_points(_GRID_SIDE), prompts.patch_points(self._small.over(BACKDROP))])
            found = self._ask(self._embedded.points, points)
            return Masks.joined([found, self._ask(self._embedded.boxes, prompts.standout_boxes(found))]).distinct()

        return self._cached("explored", explore)

    def in_boxes(self, boxes: Float[Tensor, "n 4"]) -> Masks:
        return self._cached(boxes, lambda: self._ask(self._embedded.boxes, boxes)) if len(boxes) else Masks.joined([])

    def _cached(self, request: object, compute: Callable[[], Masks]) -> Masks:
        key = storage.digest(*self._key, request)
        return Masks.from_payload(storage.cached(_CACHE, key, lambda: compute().to_payload()))

    def _ask(self, decode: Callable[[Tensor], Proposals], places: Tensor) -> Masks:
        batches = places.to(self._segmenter.device).split(_BATCH)
        return Masks.joined(Masks.accepted(decode(batch), self._valid) for batch in batches).distinct()

    @cached_property
    def kept(self) -> Bool[Tensor, "grid grid"]:
        """False where the photo's own mask says to ignore it."""
        return torch.ones(GRID, GRID, dtype=torch.bool) if self._small.keep is None else self._small.keep

    @cached_property
    def _valid(self) -> Bool[Tensor, "grid grid"]:
        return self.kept if self._small.alpha is None else self.kept & (self._small.alpha > 0)

    @cached_property
    def _embedded(self) -> Embedded:
        return self._segmenter.look((255 * self._photos.load(self._index).over(BACKDROP)).round().byte())
