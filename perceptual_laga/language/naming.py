"""From sightings to the language field, by way of a vocabulary of everyday things.

The vocabulary suggests a name for each object, and it is what a query has to compete with.
"""

from importlib import resources
from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor

from perceptual_laga import ranks, storage
from perceptual_laga.language.descriptors import describe
from perceptual_laga.language.field import Baselines, LanguageField, Objects, Sightings
from perceptual_laga.language.models import Encoder
from perceptual_laga.language.relevance import CANONICAL_PHRASES, similarity
from perceptual_laga.language.settings import LanguageSettings
from perceptual_laga.progress import Progress
from perceptual_laga.slices import batches

_WORDS = resources.files(__package__).joinpath("vocabulary.txt").read_text(encoding="utf-8").splitlines()
_CACHE = storage.Format("vocabulary", 2)
_BATCH = 24


def embedded_words(encoder: Encoder, progress: Progress | None = None) -> Float[Tensor, "texts dim"]:
    """The vocabulary, and then the canonical phrases."""
    texts = [*_WORDS, *CANONICAL_PHRASES]

    def embed(some: list[str]) -> Float[Tensor, "some dim"]:
        key = storage.digest(encoder.identity, some)
        return storage.cached(_CACHE, key, lambda: {"texts": encoder.texts(some).cpu()})["texts"]

    parts = [texts[some] for some in batches(len(texts), _BATCH)]
    return torch.cat(ranks.share_out(embed, parts, progress, "Learning the vocabulary", side_by_side=True))


def name_objects(
    objects: Objects, sightings: Sightings, encoder: Encoder, settings: LanguageSettings, seed: int, progress: Progress
) -> LanguageField:
    words, canonical = embedded_words(encoder, progress).tensor_split([len(_WORDS)])
    descriptors = describe(sightings, settings.max_descriptors, seed, progress)
    table = ranks.once(lambda: similarity(descriptors, len(objects), words))
    best = table.max(dim=0)
    spread = float((table - table.mean(dim=0)).square().mean().sqrt())
    return LanguageField(
        # Queries may come from another working directory.
        encoder=str(Path(settings.encoder).resolve()) if Path(settings.encoder).exists() else settings.encoder,
        relevance=settings.relevance,
        objects=objects,
        names=[_WORDS[word] for word in best.indices.tolist()],
        sightings=sightings,
        descriptors=descriptors,
        baselines=Baselines(best.values, float(table.mean()), spread, canonical.clone()),
    )
