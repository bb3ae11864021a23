"""The ways in which texts are judged against a field's objects, by their names in `LanguageSettings.relevance`."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool
from torch import Tensor

from perceptual_laga.language import relevance
from perceptual_laga.language.field import LanguageField
from perceptual_laga.language.relevance import Table, Texts

DECISIVE = 10.0
"""A margin that no strictness makes up."""
_CLAIMED = 0.5


@dataclass(frozen=True, eq=False)
class Verdicts:
    fits: Table
    """For comparing texts on one object."""
    margins: Table
    """Positive for a match."""
    named: Bool[Tensor, "texts objects"]
    """Whether the text is a plain name for the object's kind."""
    as_classes: Table
    """For comparing texts where they are all that a Gaussian can be."""


def against_vocabulary(field: LanguageField, texts: Texts) -> Verdicts:
    similarities = relevance.similarity(field.descriptors, len(field.objects), texts)
    margins = relevance.margin(field, similarities)
    # A class that some object fits very well is less likely to be meant by a weak fit elsewhere.
    as_classes = margins - _CLAIMED * _best(margins).clamp_min(0)
    return Verdicts(margins, margins, relevance.is_name(field, similarities), as_classes)


def against_canonical_phrases(field: LanguageField, texts: Texts) -> Verdicts:
    """The paper's. Only the best object matches, and it always does."""
    fits = relevance.weighted_relevance(field, texts)
    return Verdicts(fits, DECISIVE * (fits == _best(fits)) + fits - DECISIVE / 2, torch.zeros_like(fits).bool(), fits)


def _best(table: Table) -> Table:
    return table.amax(dim=1, keepdim=True) if table.numel() else table


RULES = {"vocabulary": against_vocabulary, "canonical": against_canonical_phrases}
