"""How much embeddings depend on the view: LaGa's two plots, and the crops behind an object's descriptors."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float
from matplotlib.figure import Figure

from perceptual_laga.errors import InputError
from perceptual_laga.evaluation.tiles import Tile, write_tiles
from perceptual_laga.language.field import LanguageField
from perceptual_laga.scene import Scene, SceneObject
from perceptual_laga.scene.inventory import thumbnail
from perceptual_laga.storage import atomic

_EDGES = np.linspace(-1, 1, 201)
_CROP_SIDE = 150


@dataclass(frozen=True, eq=False)
class ViewDependence:
    """Sightings are compared within one level only, so that no object is set against its own parts."""

    within: Float[np.ndarray, "bins"]
    """The distribution of cosines between two sightings of one object, over equal bins from -1 to 1."""
    across: Float[np.ndarray, "bins"]
    """The same, between sightings of two objects."""
    recalls: Float[np.ndarray, "sightings"]
    """For each sighting whose object has n others: the share of those among its n most similar sightings."""

    @classmethod
    def of(cls, field: LanguageField) -> "ViewDependence":
        owners, embeddings = field.sightings.owners.long(), field.sightings.embeddings.float()
        levels = field.objects.levels[owners]
        within, across = np.zeros((2, len(_EDGES) - 1))
        recalls = []
        for id in (owners.bincount() > 1).nonzero()[:, 0]:
            own, rivals = embeddings[owners == id], embeddings[(owners != id) & (levels == field.objects.levels[id])]
            others = len(own) - 1
            to_own = (own @ own.T)[~torch.eye(len(own), dtype=torch.bool)].view(-1, others).clamp(-1, 1)
            to_rivals = (own @ rivals.T).clamp(-1, 1)
            within += np.histogram(to_own, _EDGES)[0]
            across += np.histogram(to_rivals, _EDGES)[0]
            nearest = torch.cat([to_own, to_rivals], dim=1).topk(others).indices
            recalls.append((nearest < others).double().mean(dim=1))
        if not across.any():
            raise InputError(
                "This run has too few objects and views to analyse: it needs two objects of one level, "
                "and one of them in two photos. Train on more photos."
            )
        return cls(within / within.sum(), across / across.sum(), torch.cat(recalls).numpy())

    @property
    def overlap(self) -> float:
        """The area that the two distributions share, from 0 to 1."""
        return float(np.minimum(self.within, self.across).sum())

    @property
    def incomplete(self) -> float:
        """The share of sightings that fail to retrieve all of their own object."""
        return float((self.recalls < 1).mean())


@dataclass(frozen=True)
class Analysis:
    view_dependence: ViewDependence
    files: list[Path]


def analyze(scene: Scene, out_dir: Path, ids: Sequence[int] = ()) -> Analysis:
    """Writes similarity.png, retrieval.png and, for each of `ids`, object_ID.png.

    With no `ids`, it shows the object of the highest level that has the most descriptors.
    """
    field, asked = scene.field, scene.select(*ids).objects
    measured = ViewDependence.of(field)
    counts = field.descriptors.owners.bincount(minlength=len(field.objects))
    richest = int(counts.where(field.objects.levels == field.objects.levels.min(), -1).argmax())
    files = []
    for name, figure in {"similarity": _similarity_plot(measured), "retrieval": _retrieval_plot(measured)}.items():
        files.append(out_dir / f"{name}.png")
        with atomic(files[-1]) as draft:
            figure.savefig(draft, dpi=150)
    for found in asked or scene.select(richest).objects:
        files.append(out_dir / f"object_{found.id}.png")
        write_tiles(files[-1], _descriptor_rows(field, found), (_CROP_SIDE, _CROP_SIDE))
    return Analysis(measured, files)


def _similarity_plot(measured: ViewDependence) -> Figure:
    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="Cosine between two crops' embeddings", ylabel="Pairs (%)")
    axes.set_title(f"The distributions overlap by {measured.overlap:.0%}")
    axes.stairs(100 * measured.across, _EDGES, fill=True, alpha=0.6, label="Two objects")
    axes.stairs(100 * measured.within, _EDGES, fill=True, alpha=0.6, label="One object, two views")
    axes.set_xlim(_EDGES[np.flatnonzero(measured.within + measured.across)[0]] - 0.02, 1)
    axes.legend()
    return figure


def _retrieval_plot(measured: ViewDependence) -> Figure:
    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.add_subplot(xlabel="Share of its object's other views that a crop retrieves (%)", ylabel="Crops (%)")
    axes.set_title(f"{measured.incomplete:.0%} of single views miss part of their object")
    tenths = np.bincount((10 * measured.recalls + 1e-9).astype(int), minlength=11)
    names = [f"{10 * tenth}+" for tenth in range(10)] + ["all"]
    axes.bar(names, 100 * tenths / tenths.sum(), color=["C1"] * 10 + ["C0"])
    return figure


def _descriptor_rows(field: LanguageField, found: SceneObject) -> list[list[Tile]]:
    """A row for each descriptor, heaviest first."""
    descriptors, sightings = field.descriptors, field.sightings
    own = (descriptors.owners == found.id).nonzero()[:, 0]
    rows = []
    for index in own[descriptors.weights[own].argsort(descending=True)]:
        weight, length = descriptors.weights[index], descriptors.vectors[index].float().norm()
        row = [
            Tile(None, f"{found.name}\nobject {found.id}, {found.level}\n\nweight {weight:.2f}\nlength {length:.2f}")
        ]
        for sighting in (descriptors.of_sighting == index).nonzero()[:, 0].tolist():
            row.append(Tile(thumbnail(sightings, sighting), sightings.photos[sighting]))
        rows.append(row)
    return rows
