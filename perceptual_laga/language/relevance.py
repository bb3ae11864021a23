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
STUFF, _ALIKE = 0.5, 0.85
"""An object is stuff if it is a backdrop in more than this share of its sightings."""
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


def _mean_embeddings(descriptors: Descriptors, objects: int) -> Float[Tensor, "objects dim"]:
    counts, vectors = descriptors.of_sighting.bincount(minlength=len(descriptors.owners)), descriptors.vectors
    sums = vectors.new_zeros(objects, vectors.shape[1]).index_add_(0, descriptors.owners, counts[:, None] * vectors)
    return functional.normalize(sums)


def similarity(descriptors: Descriptors, objects: int, texts: Texts) -> Table:
    """Half the best weighted descriptor, for what shows from one side, and half all views, against one odd crop."""
    best = _best_descriptor(descriptors.weights * (texts @ descriptors.vectors.T), descriptors, objects)
    return best.lerp(texts @ _mean_embeddings(descriptors, objects).T, ALL_VIEWS)


def margin(field: LanguageField, similarities: Table) -> Table:
    """Positive for a match. Raw similarities do not tell present from absent, so they are set against the vocabulary's.

    The unit is the standard deviation of an object's similarity over the vocabulary, which carries between encoders.
    """
    baselines, sightings, zeros = field.baselines, field.sightings, torch.zeros(len(field.objects))
    shares = zeros.scatter_reduce(0, sightings.owners, sightings.shares, "amax")
    stuff = zeros.scatter_reduce(0, sightings.owners, sightings.backdrops.float(), "mean", include_self=False) > STUFF
    # An apple is much like "orange", but it is more like "apple". Stuff in close-up has no one best name.
    outdone = RIVALRY * (baselines.best - similarities).clamp_min(0) * ~stuff
    # Small things are many and blurred, so one of them resembles almost anything by chance.
    smallness = SMALLNESS * (_LARGE / shares).log2().clamp_min(0)
    margins = (similarities - baselines.ordinary - outdone) / baselines.spread - smallness - _NEEDED
    return _shared_with_wholes(field, margins, stuff)


def _shared_with_wholes(field: LanguageField, margins: Table, stuff: Bool[Tensor, "objects"]) -> Table:
    """A piece of stuff that looks just like its whole is only more of the same, so the whole fits as well."""
    means, parents = _mean_embeddings(field.descriptors, len(stuff)), field.objects.parents.tolist()
    for piece in stuff.nonzero()[:, 0].tolist():
        whole = parents[piece]
        while whole >= 0 and stuff[whole] and means[piece] @ means[whole] > _ALIKE:
            margins[:, whole], whole = margins[:, whole].maximum(margins[:, piece]), parents[whole]
    return margins


def is_name(field: LanguageField, similarities: Table) -> Bool[Tensor, "texts objects"]:
    """Whether the text fits just as the object's best word does, and so is a plain name for its kind."""
    return (similarities - field.baselines.best).abs() < NAME_WITHIN * field.baselines.spread
