"""Runs SAM on one photo, through the cache."""

from collections.abc import Callable, Iterable, Iterator

import torch
from jaxtyping import Float
from torch import Tensor

from perceptual_laga import storage
from perceptual_laga.language import prompts
from perceptual_laga.language.masks import GRID, MIN_QUALITY, Masks
from perceptual_laga.language.models import Embedded, Proposals, Segmenter
from perceptual_laga.splat.photos import Photos

_CACHE = storage.Format("masks", 2)
"""The version rises whenever the same photo and settings would give other masks."""
_GRID_SIDE = 8
_BATCH, _WAVE = {"cpu": 32, "cuda": 64}, 16
_ENOUGH_COVER = 2
"""A point within the finest masks of this many others would only find the same again."""
BACKDROP = torch.full((3,), 0.5)
"""What the models see through a transparent photo."""


class Segmentation:
    """One photo before SAM. The image encoder runs only if the cache lacks something, and then only once."""

    def __init__(self, segmenter: Segmenter, photos: Photos, index: int) -> None:
        self._segmenter, self._photos, self._index = segmenter, photos, index
        self._key = segmenter.identity, photos.digest(index)
        self._small = photos.load(index, photos.views[index].camera.resized(GRID, GRID))
        self.kept = torch.ones(GRID, GRID, dtype=torch.bool) if self._small.keep is None else self._small.keep
        """False where the photo's own mask says to ignore it."""
        self._valid = self.kept if self._small.alpha is None else self.kept & (self._small.alpha > 0)
        self._seen: Embedded | None = None

    def on_grid(self, side: int) -> Masks:
        """The paper's masks."""
        return self._cached(side, lambda: self._ask(self._embedded.points, prompts.grid_points(side)))

    def explored(self) -> Masks:
        """Masks for points on the photo's patches of colour, and then for boxes around what stands out among them."""

        def explore() -> Masks:
            points = torch.cat([prompts.patch_points(self._small.over(BACKDROP)), prompts.grid_points(_GRID_SIDE)])
            found = self._accepted(self._ask_new_points(points))
            return Masks.joined([found, self._ask(self._embedded.boxes, prompts.standout_boxes(found))]).distinct()

        return self._cached("explored", explore)

    def in_boxes(self, boxes: Float[Tensor, "n 4"]) -> Masks:
        return self._cached(boxes, lambda: self._ask(self._embedded.boxes, boxes)) if len(boxes) else Masks.joined([])

    def _cached(self, request: object, compute: Callable[[], Masks]) -> Masks:
        key = storage.digest(*self._key, request)
        return Masks.from_payload(storage.cached(_CACHE, key, lambda: compute().to_payload()))

    def _ask(self, decode: Callable[..., Proposals], places: Tensor) -> Masks:
        batches = places.to(self._segmenter.device).split(_BATCH[self._segmenter.device.type])
        return self._accepted(decode(batch, outlines_above=MIN_QUALITY) for batch in batches)

    def _ask_new_points(self, points: Float[Tensor, "n 2"]) -> Iterator[Proposals]:
        covered = torch.zeros(len(points), dtype=torch.long)
        while len(points):
            yield (proposals := self._embedded.points(points[:_WAVE], outlines_above=MIN_QUALITY))
            covered = covered[_WAVE:] + prompts.times_covered(points[_WAVE:], proposals)
            points, covered = points[_WAVE:][covered < _ENOUGH_COVER], covered[covered < _ENOUGH_COVER]

    def _accepted(self, proposals: Iterable[Proposals]) -> Masks:
        return Masks.joined(Masks.accepted(some, self._valid) for some in proposals).distinct()

    @property
    def _embedded(self) -> Embedded:
        if self._seen is None:  # In Python 3.11, a cached_property would make all photos queue for one lock.
            self._seen = self._segmenter.look((255 * self._photos.load(self._index).over(BACKDROP)).round().byte())
        return self._seen
