"""The language field: a splat's objects, and the descriptors that text is matched against."""

from dataclasses import dataclass
from pathlib import Path

import torch
from jaxtyping import Bool, Float, Int, UInt8
from torch import Tensor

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
    def of(
        cls, membership: Bool[Tensor, "objects gaussians"], levels: Int[Tensor, "objects"], parents: Int[Tensor, "objects"]
    ) -> "Objects":
        cells = torch.zeros(membership.shape[1], dtype=torch.long, device=membership.device)
        for rows in membership.split(30):  # Thirty memberships and the cell so far fit one 64-bit key.
            for row in rows:
                cells = 2 * cells + row
            cells = cells.unique(return_inverse=True)[1]
        examples = torch.zeros_like(cells[: int(cells.max()) + 1]).scatter_(0, cells, torch.arange(len(cells)).to(cells))
        return cls(cells.int().cpu(), membership[:, examples].nonzero().int().cpu(), levels.cpu(), parents.cpu())

    def __len__(self) -> int:
        return len(self.levels)

    def spread(self, values: Float[Tensor, "objects"]) -> Float[Tensor, "gaussians"]:
        """Gives each Gaussian the largest value among its objects, and -inf if it has none."""
        objects, cells = self.members.long().T
        of_cell = values.new_full((int(self.cells.max()) + 1,), -torch.inf)
        return of_cell.scatter_reduce_(0, cells, values[objects], "amax")[self.cells]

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
class LanguageField:
    """Everything that the language stage adds to a splat. On the CPU."""

    encoder: str
    """The hub name or path of the model that made the embeddings; queries must use the same."""
    objects: Objects
    names: list[str]
    """A suggested name for each object."""
    sightings: Sightings
    descriptors: Descriptors

    def save(self, path: Path) -> None:
        parts = {name: vars(getattr(self, name)) for name in ("objects", "sightings", "descriptors")}
        FORMAT.save(path, vars(self) | parts)

    @classmethod
    def load(cls, path: Path) -> "LanguageField":
        stored = FORMAT.load(path)
        parts = {"objects": Objects, "sightings": Sightings, "descriptors": Descriptors}
        return cls(**stored | {name: part(**stored[name]) for name, part in parts.items()})
