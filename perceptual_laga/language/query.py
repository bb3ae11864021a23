"""Which objects a text or a picture asks for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Bool, Float, Int, UInt8
from torch import Tensor
from torch.nn import functional

from perceptual_laga.errors import InputError
from perceptual_laga.language import relevance
from perceptual_laga.language.field import LanguageField
from perceptual_laga.language.models import Encoder, load_encoder
from perceptual_laga.language.rules import DECISIVE, RULES, Verdicts

NEAR = 0.5
"""Another object is an instance too if its margin is within this of the best one's."""
WHOLE = 0.7
"""A part looks much like its whole, so it is the answer only if its margin is higher by this much."""
FAR = 2.0
"""A plain name takes in parts of other things only this far behind the best. A sliver of a duck passes for a banana."""
TAKEN = 0.5
"""An object is no further instance if a better match already holds more than this share of it."""
_STRICTNESS_RANGE = 6.0
_LONGEST_TEXT = 10_000
_PICTURE_NEEDED, _PICTURE_UNIT = 0.65, 0.05
"""Pictures are far more like each other than like any text, so their cosines have a scale of their own."""


@dataclass(frozen=True, eq=False)
class Answer:
    """A query's fit to every object."""

    margins: Float[Tensor, "objects"]
    """Positive for a match at the usual strictness."""
    named: Bool[Tensor, "objects"]
    """Whether the query is a plain name for the object's kind. Then others of that kind match from further behind."""
    parents: list[int]
    overlaps: Float[Tensor, "objects objects"]

    @property
    def scores(self) -> Float[Tensor, "objects"]:
        """From 0 to 1. One half is a margin of zero."""
        return self.margins.sigmoid()

    def ranked(self) -> list[int]:
        return self.margins.argsort(descending=True, stable=True).tolist()

    def matches(self, strictness: float = 0.5) -> list[int]:
        """The best object and the other instances that fit nearly as well, best first. None is a part of another.

        Args:
            strictness: From 0 to 1. It raises the margin that the best needs, and narrows the field behind it.
        """
        ranked, margins, needed = self.ranked(), self.margins.tolist(), _STRICTNESS_RANGE * (strictness - 0.5)
        if not ranked or margins[ranked[0]] <= needed:
            return []
        behind, leeway = margins[ranked[0]] - self.margins, 4 ** (1 - 2 * strictness)
        kind = self.named & self.named[ranked[0]] & ((torch.tensor(self.parents) < 0) | (behind <= FAR * leeway))
        instances = (((behind <= NEAR * leeway) | kind) & (self.margins > needed)).tolist()
        found: list[int] = []
        for index in filter(instances.__getitem__, ranked):
            least = max(needed, margins[index] - WHOLE)
            while self.parents[index] >= 0 and margins[self.parents[index]] > least:
                index = self.parents[index]
            if not any(self._is_the_same_thing(index, other) for other in found):
                found.append(index)
        return found

    def _is_the_same_thing(self, index: int, better: int) -> bool:
        related = index in self._lineage(better) or better in self._lineage(index)
        return related or bool(self.overlaps[index, better] > TAKEN)

    def _lineage(self, index: int) -> list[int]:
        return [] if index < 0 else [index, *self._lineage(self.parents[index])]


class Matcher:
    """Answers queries about one field. Each tower of the encoder loads when it is first needed."""

    def __init__(self, field: LanguageField, device: torch.device) -> None:
        self._field, self._device, self._parents = field, device, field.objects.parents.tolist()
        self._overlaps = field.objects.overlaps()

    @cached_property
    def _encoder(self) -> Encoder:
        return load_encoder(self._field.encoder, self._device)

    def texts(self, texts: list[str], negatives: Sequence[str] = ()) -> list[Answer]:
        """An object that one of the `negatives` describes better than the text does is no match."""
        verdicts, asked = self._judge([*texts, *negatives]), len(texts)
        margins = verdicts.margins[:asked]
        if negatives:
            outdone = verdicts.fits[:asked] < verdicts.fits[asked:].amax(dim=0)
            margins = margins.where(~outdone, margins.clamp_max(0) - DECISIVE)
        return [self._answer(margins[row], verdicts.named[row]) for row in range(asked)]

    def picture(self, image: UInt8[Tensor, "3 height width"]) -> Answer:
        crop = functional.interpolate(image[None] / 255, self._encoder.size, mode="bilinear", antialias=True)
        (cosines,) = relevance.similarity(self._field.descriptors, len(self._parents), self._encoder.images(crop).cpu())
        return self._answer((cosines - _PICTURE_NEEDED) / _PICTURE_UNIT, torch.zeros_like(cosines).bool())

    def classify(self, texts: list[str]) -> Int[Tensor, "gaussians"]:
        """Each Gaussian's best text, over all the objects that it belongs to, or -1 if there are none."""
        if not texts:
            raise InputError("There are no classes to choose from. Give one or more.")
        best = torch.stack([self._field.objects.spread(row) for row in self._judge(texts).as_classes]).max(dim=0)
        return best.indices.where(best.values.isfinite(), -1)

    def _answer(self, margins: Float[Tensor, "objects"], named: Bool[Tensor, "objects"]) -> Answer:
        return Answer(margins, named, self._parents, self._overlaps)

    def _judge(self, texts: list[str]) -> Verdicts:
        for text in texts:
            _check(text)
        return RULES[self._field.relevance](self._field, self._encoder.texts(texts).cpu())


def _check(text: str) -> None:
    if not text.strip():
        raise InputError("A query is empty. Describe the thing to find, such as 'red mug'.")
    if len(text) > _LONGEST_TEXT:
        raise InputError(
            f"A query has {len(text):,} characters, and the limit is {_LONGEST_TEXT:,}. "
            "Describe the thing in a few words."
        )
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"The query {text!a} is not valid text. Set your terminal to UTF-8.") from error
