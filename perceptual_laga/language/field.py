"""The language field: a splat's objects, and the descriptors that text is matched against."""

from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from pathlib import Path

import torch
from jaxtyping import Bool, Float, Int, UInt8
from torch import Tensor

from perceptual_laga.errors import reading
from perceptual_laga.storage import Format

FORMAT = Format("language-field", 1)
LEVELS = ("whole", "part", "subpart")


@dataclass(frozen=True, eq=False)
class Objects:
    """Sets of Gaussians, which may overlap. Gaussians that belong to just the same objects share a cell."""

    cells: Int[Tensor, "gaussians"]
    members: Int[Tensor, "pairs 2"]
    """(object, cell) for each cell of each object. A cell that is in no pair belongs to no object."""
    levels: Int[Tensor, "objects"]
    """Indices into `LEVELS`."""
    parents: Int[Tensor, "objects"]
    """The object that this one is a part of, or -1."""

    @classmethod
    def of(cls, rows: Sequence[Tensor], count: int, levels: Int[Tensor, "n"], parents: Int[Tensor, "n"]) -> "Objects":
        """From each object's Gaussians, given as distinct indices or as flags, out of `count` in all."""
        cells, unused = torch.zeros(count, dtype=torch.long), 1
        for own in rows:  # Each object splits the cells that it touches.
            touched, renumbered = cells[own].unique(return_inverse=True)
            cells[own], unused = unused + renumbered, unused + len(touched)
        cells = cells.unique(return_inverse=True)[1]
        pairs = [[index, cell] for index, own in enumerate(rows) for cell in cells[own].unique().tolist()]
        return cls(cells.int(), torch.tensor(pairs, dtype=torch.int32).view(-1, 2), levels, parents)

    def __len__(self) -> int:
        return len(self.levels)

    def spread(self, values: Float[Tensor, "objects"]) -> Float[Tensor, "gaussians"]:
        """Gives each Gaussian the largest value among its objects, and -inf if it has none."""
        objects, cells = self.members.long().T
        of_cell = values.new_full((int(self.cells.max()) + 1,), -torch.inf)
        return of_cell.scatter_reduce_(0, cells, values[objects], "amax")[self.cells]

    def overlaps(self) -> Float[Tensor, "objects objects"]:
        """[i, j]: the share of object i's Gaussians that are in object j too."""
        sizes = self.cells.bincount().float()
        holds = torch.zeros(len(self), len(sizes)).index_put_(tuple(self.members.long().T), torch.ones(()))
        shared = (holds * sizes) @ holds.T
        return shared / shared.diagonal()[:, None]

    def gaussians_of(self, ids: list[int]) -> Bool[Tensor, "gaussians"]:
        """The Gaussians that belong to any of these objects."""
        chosen = torch.zeros(len(self))
        chosen[ids] = 1
        return self.spread(chosen) > 0


@dataclass(frozen=True, eq=False)
class Sightings:
    """The crops of photos that were embedded. Each object has at least one, and its clearest comes first."""

    owners: Int[Tensor, "sightings"]
    photos: list[str]
    """The names of the photos that they were cut from."""
    shares: Float[Tensor, "sightings"]
    """How much of its photo each one's mask covers."""
    backdrops: Bool[Tensor, "sightings"]
    """Whether that mask is large and runs out of the photo."""
    embeddings: Float[Tensor, "sightings dim"]
    """v_M, of unit length."""
    thumbnails: list[UInt8[Tensor, "bytes"]]
    """JPEG files."""


@dataclass(frozen=True, eq=False)
class Descriptors:
    """Each object's K-means centroids d, which are not normalised, and their weights."""

    owners: Int[Tensor, "descriptors"]
    vectors: Float[Tensor, "descriptors dim"]
    weights: Float[Tensor, "descriptors"]
    of_sighting: Int[Tensor, "sightings"]
    """The descriptor that each sighting went into."""


@dataclass(frozen=True, eq=False)
class Baselines:
    """What a query's similarity to an object is measured against."""

    best: Float[Tensor, "objects"]
    """The similarity of the word in the vocabulary that fits best."""
    ordinary: float
    """The mean similarity over the vocabulary."""
    spread: float
    """The standard deviation of one object's similarity over the vocabulary."""
    canonical: Float[Tensor, "phrases dim"]
    """The embeddings of LERF's canonical phrases."""


_PARTS = {"objects": Objects, "sightings": Sightings, "descriptors": Descriptors, "baselines": Baselines}


@dataclass(frozen=True, eq=False)
class LanguageField:
    """Everything that the language stage adds to a splat. On the CPU."""

    encoder: str
    """The hub name or path of the model that made the embeddings; queries must use the same."""
    relevance: str
    """How queries are judged: see `LanguageSettings`."""
    objects: Objects
    names: list[str]
    """A suggested name for each object."""
    sightings: Sightings
    descriptors: Descriptors
    baselines: Baselines

    def save(self, path: Path) -> None:
        parts = {name: dict(vars(getattr(self, name))) for name in _PARTS}
        parts["sightings"]["embeddings"] = self.sightings.embeddings.half()  # As precise as they were made.
        FORMAT.save(path, vars(self) | parts)

    @classmethod
    def load(cls, path: Path) -> "LanguageField":
        stored = FORMAT.load(path)
        with reading(path, "Delete it, and resume the run to make it again."):
            stored["sightings"]["embeddings"] = stored["sightings"]["embeddings"].float()
            field = cls(**stored | {name: part(**stored[name]) for name, part in _PARTS.items()})
            # Raises if an object is a part of itself, for which a query would climb for ever.
            TopologicalSorter(dict(enumerate(field.objects.parents[:, None].tolist()))).prepare()
        return field
