"""What is known of each object: its place in the hierarchy and in space, its name and its clearest photo."""

import dataclasses
import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Float64, Int
from PIL import Image
from torch import Tensor

from perceptual_laga.language.field import LEVELS, LanguageField, Sightings
from perceptual_laga.slices import thinned
from perceptual_laga.splat.gaussians import Gaussians
from perceptual_laga.splat.view import Frame

_STRAYS = 0.005
"""The share of a set's opacity that may lie beyond each face of its box."""
_BOX_SAMPLES = 20_000


@dataclass(frozen=True, eq=False)
class Box:
    """An oriented box, in the capture's coordinates."""

    centre: Float64[np.ndarray, "3"]
    size: Float64[np.ndarray, "3"]
    """The full length along each axis."""
    axes: Float64[np.ndarray, "3 3"] = dataclasses.field(default_factory=lambda: np.eye(3))
    """A rotation, with one axis in each row."""

    @classmethod
    def around(cls, gaussians: Gaussians, rows: Int[Tensor, "n"], frame: Frame) -> "Box":
        """The box on these Gaussians' principal axes, longest first, that holds all their centres but a few strays."""
        rows = rows[thinned(len(rows), _BOX_SAMPLES)]
        points = frame.to_capture(gaussians.means[rows]).numpy(force=True)
        weights = gaussians.opacities[rows, 0].double().sigmoid().numpy(force=True) + 1e-9
        mean = np.average(points, axis=0, weights=weights)
        axes = np.linalg.eigh(np.cov(points.T, aweights=weights, bias=True))[1].T[::-1].copy()
        axes[2] = np.cross(axes[0], axes[1])
        along = (points - mean) @ axes.T
        low, high = np.quantile(along, [_STRAYS, 1 - _STRAYS], axis=0, weights=weights, method="inverted_cdf")
        return cls(mean + (low + high) / 2 @ axes, high - low, axes)

    def holds(self, points: Float64[np.ndarray, "n 3"]) -> Bool[np.ndarray, "n"]:
        return (2 * np.abs((points - self.centre) @ self.axes.T) <= self.size).all(axis=1)


class Inventory:
    """A language field, indexed so that a question about one object does not visit every Gaussian."""

    def __init__(self, field: LanguageField, gaussians: Gaussians, frame: Frame) -> None:
        self.field = field
        self._gaussians = gaussians
        self._frame = frame
        self._cell_sizes = field.objects.cells.bincount()

    @cached_property
    def sizes(self) -> Int[Tensor, "objects"]:
        """The number of Gaussians in each object."""
        return self._over_objects(self._cell_sizes)

    def box(self, id: int) -> Box:
        objects, cells = self.field.objects.members.T
        rows = torch.cat([self._rows_of_cells[cell] for cell in cells[objects == id].tolist()])
        return Box.around(self._gaussians, rows, self._frame)

    def owned(self, rows: Int[Tensor, "n"] | slice) -> Bool[Tensor, "n"]:
        """Whether each of these Gaussians belongs to any object."""
        in_an_object = self.field.objects.members[:, 1].bincount(minlength=len(self._cell_sizes)) > 0
        return in_an_object[self.field.objects.cells[rows]]

    def totals(self, rows: Int[Tensor, "n"], weights: Float[Tensor, "n"]) -> Float[Tensor, "objects"]:
        """Each object's part of the weights that some Gaussians carry."""
        return self._over_objects(self.field.objects.cells[rows].bincount(weights, len(self._cell_sizes)))

    def within(self, chosen: Bool[Tensor, "gaussians"]) -> Bool[Tensor, "objects"]:
        """The objects that have no Gaussian outside `chosen`."""
        return self._over_objects(self.field.objects.cells[~chosen].bincount(minlength=len(self._cell_sizes))) == 0

    def smallest(self, ids: Sequence[int]) -> Int[Tensor, "gaussians"]:
        """For each Gaussian, the smallest of these objects that it belongs to, or -1."""
        sizes = self.sizes.tolist()
        largest_first = sorted(ids, key=lambda id: -sizes[id])
        ranks = torch.zeros(len(sizes))
        ranks[largest_first] = 1.0 + torch.arange(len(largest_first))
        return torch.tensor([-1, *largest_first]).int()[self.field.objects.spread(ranks).clamp_min(0).long()]

    @cached_property
    def _rows_of_cells(self) -> tuple[Int[Tensor, "n"], ...]:
        return self.field.objects.cells.argsort(stable=True).split(self._cell_sizes.tolist())

    def _over_objects(self, of_cells: Tensor) -> Tensor:
        objects, cells = self.field.objects.members.long().T
        return of_cells.new_zeros(len(self.field.objects)).index_add_(0, objects, of_cells[cells])


def thumbnail(sightings: Sightings, index: int) -> Image.Image:
    return Image.open(io.BytesIO(sightings.thumbnails[index].numpy().tobytes()), formats=["JPEG"])


class SceneObject:
    """One object of a scene. Ids are the same every time that a run is opened, but differ between runs."""

    def __init__(self, inventory: Inventory, id: int, score: float | None = None) -> None:
        self._inventory = inventory
        self._field = inventory.field
        self.id = id
        self.score = score
        """From 0 to 1: how well it fits the query, or its share of the pixel. None if it was chosen another way."""

    @property
    def name(self) -> str:
        """The model's suggestion. Queries do not depend on it."""
        return self._field.names[self.id]

    @property
    def level(self) -> str:
        """One of "whole", "part" and "subpart"."""
        return LEVELS[int(self._field.objects.levels[self.id])]

    @property
    def parent(self) -> int | None:
        """The id of the object that this one is a part of."""
        parent = int(self._field.objects.parents[self.id])
        return None if parent < 0 else parent

    @property
    def num_gaussians(self) -> int:
        return int(self._inventory.sizes[self.id])

    @cached_property
    def box(self) -> Box:
        return self._inventory.box(self.id)

    @property
    def centre(self) -> Float64[np.ndarray, "3"]:
        return self.box.centre

    @property
    def photo(self) -> str:
        """The name of the photo that shows it most clearly."""
        return self._field.sightings.photos[self._clearest]

    @property
    def crop(self) -> Image.Image:
        """A thumbnail, cut from that photo."""
        return thumbnail(self._field.sightings, self._clearest)

    @property
    def _clearest(self) -> int:
        return int((self._field.sightings.owners == self.id).nonzero()[0])

    def to_dict(self) -> dict[str, Any]:
        """Everything but the crop, as values that JSON can hold."""
        plain = {name: getattr(self, name) for name in ("id", "name", "level", "parent", "score", "num_gaussians")}
        box = {name: value.tolist() for name, value in vars(self.box).items()}
        return plain | {"centre": box["centre"], "box": box, "photo": self.photo}

    def __repr__(self) -> str:
        score = "" if self.score is None else f", score={self.score:.2f}"
        return f"SceneObject(id={self.id}, name={self.name!r}, level={self.level!r}{score})"
