"""How well a text describes each object. Texts come as unit vectors, and results are [texts, objects]."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn import functional

from perceptual_laga.language.field import Descriptors, LanguageField

Texts = Float[Tensor, "texts dim"]
Table = Float[Tensor, "texts objects"]

CANONICAL_PHRASES = ["object", "things", "stuff", "texture"]
_TEMPERATURE = 10

ALL_VIEWS = 0.5
"""The share of an object's mean embedding in its similarity."""
RIVALRY = 0.75
"""How much of a better word's lead is held against a text."""
SMALLNESS, _LARGE = 0.2, 0.15
"""The margin that an object loses for each halving of its share of a photo, below that of a large one."""
NAME_WITHIN = 0.3
_NEEDED = 1.55


def _best_descriptor(values: Float[Tensor, "texts descriptors"], descriptors: Descriptors, objects: int) -> Table:
    owners = descriptors.owners.expand_as(values)
    return values.new_zeros(len(values), objects).scatter_reduce_(1, owners, values, "amax", include_self=False)


def weighted_relevance(field: LanguageField, texts: Texts) -> Table:
    """The paper's REL = max_d w_d Rel(d, q), where Rel is LERF's worst two-way softmax against a canonical phrase."""
    descriptors = field.descriptors
    lead = texts @ descriptors.vectors.T - (field.baselines.canonical @ descriptors.vectors.T).amax(dim=0)
    return _best_descriptor(descriptors.weights * (_TEMPERATURE * lead).sigmoid(), descriptors, len(field.objects))


def similarity(descriptors: Descriptors, objects: int, texts: Texts) -> Table:
    """Half the best weighted descriptor, for what shows from one side, and half all views, against one odd crop."""
    counts = descriptors.of_sighting.bincount(minlength=len(descriptors.owners))[:, None]
    means = texts.new_zeros(objects, texts.shape[1]).index_add_(0, descriptors.owners, counts * descriptors.vectors)
    best = _best_descriptor(descriptors.weights * (texts @ descriptors.vectors.T), descriptors, objects)
    return best.lerp(texts @ functional.normalize(means).T, ALL_VIEWS)


def margin(field: LanguageField, similarities: Table) -> Table:
    """Positive for a match. Raw similarities do not tell present from absent, so they are set against the vocabulary's.

    The unit is the standard deviation of an object's similarity over the vocabulary, which carries between encoders.
    """
    baselines, sightings = field.baselines, field.sightings
    # An apple is much like "orange", but it is more like "apple".
    outdone = RIVALRY * (baselines.best - similarities).clamp_min(0)
    # Small things are many and blurred, so one of them resembles almost anything by chance.
    shares = torch.zeros(len(field.objects)).scatter_reduce_(0, sightings.owners, sightings.shares, "amax")
    smallness = SMALLNESS * (_LARGE / shares).log2().clamp_min(0)
    return (similarities - baselines.ordinary - outdone) / baselines.spread - smallness - _NEEDED


def is_name(field: LanguageField, similarities: Table) -> Bool[Tensor, "texts objects"]:
    """Whether the text fits just as the object's best word does, and so is a plain name for its kind."""
    return (similarities - field.baselines.best).abs() < NAME_WITHIN * field.baselines.spread
