"""A scene's scores under every protocol that its labels allow."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from perceptual_laga.errors import InputError
from perceptual_laga.evaluation import protocols
from perceptual_laga.evaluation.labels import PointLabels, read_absent, read_labels
from perceptual_laga.evaluation.protocols import Pair
from perceptual_laga.scene import Scene

VERSION = 1
"""Of the layout that `Report.to_dict` gives."""


@dataclass(frozen=True)
class Scores:
    """One protocol's pairs. Its summaries are percentages."""

    pairs: list[Pair]

    def summary(self) -> dict[str, float]:
        columns: dict[str, list[float]] = {
            "miou": [pair.iou for pair in self.pairs],
            "accuracy_25": [pair.iou > 0.25 for pair in self.pairs],
            "accuracy_50": [pair.iou > 0.5 for pair in self.pairs],
            "localisation": [pair.located for pair in self.pairs if pair.located is not None],
            "macc": [pair.recall for pair in self.pairs if pair.recall is not None],
        }
        return {name: _percent(values) for name, values in columns.items() if values} | {"pairs": len(self.pairs)}

    def by_query(self) -> dict[str, float]:
        """Each query's mean IoU."""
        queries = dict.fromkeys(pair.query for pair in self.pairs)
        return {query: _percent(pair.iou for pair in self.pairs if pair.query == query) for query in queries}


@dataclass(frozen=True)
class Report:
    protocols: dict[str, Scores]
    """Some of "occluded", "isolated", "closed_set", "points_19", "points_15" and "points_10"."""
    absent: dict[str, bool]
    """Whether each query for something that is not there matched all the same."""
    missing_photos: tuple[str, ...]
    """Those that have labels but are not in the scene."""

    def metrics(self) -> dict[str, float]:
        """Flat, as ns-eval wants them. Names end in their protocol's, but 3D occluded is plain `miou`."""
        flat: dict[str, float] = {}
        for protocol, scores in self.protocols.items():
            suffix = "" if protocol == "occluded" else f"_{protocol}"
            flat |= {name + suffix: value for name, value in scores.summary().items()}
            flat |= {f"iou{suffix}/{query}": value for query, value in scores.by_query().items()}
        if self.absent:
            flat |= {"absent_matched": _percent(self.absent.values()), "absent_queries": len(self.absent)}
        if self.missing_photos:
            flat["missing_photos"] = len(self.missing_photos)
        return flat

    def to_dict(self) -> dict[str, Any]:
        """The metrics and every pair behind them, as values that JSON can hold."""
        return {
            "version": VERSION,
            "metrics": self.metrics(),
            "pairs": {name: [asdict(pair) for pair in scores.pairs] for name, scores in self.protocols.items()},
            "absent": self.absent,
            "missing_photos": list(self.missing_photos),
        }


def evaluate(scene: Scene, labels: Path, absent: Sequence[str] = ()) -> Report:
    """Scores a scene against labels in any format of `read_labels`.

    It is also asked for things that are `absent`, and for those in an absent.txt beside the labels.
    """
    truth = read_labels(labels)
    absent = [*read_absent(truth), *absent]
    missing: tuple[str, ...] = ()
    if isinstance(truth, PointLabels):
        pairs = protocols.points(scene, truth)
    else:
        labelled = {query.casefold() for query in truth.queries}
        if present := [query for query in absent if query.strip().casefold() in labelled]:
            raise InputError(f"{present[0]!r} has a label in {truth.folder}. Take it out of the absent queries.")
        truth = truth.matched(scene.views)
        missing, pairs = truth.missing, protocols.open_set(scene, truth)
        if truth.classes:
            pairs["closed_set"] = protocols.closed_set(scene, truth)
    matched = dict(zip(absent, map(bool, scene.query_many(absent)), strict=True)) if absent else {}
    return Report({name: Scores(some) for name, some in pairs.items()}, matched, missing)


def _percent(shares: Iterable[float]) -> float:
    return 100 * fmean(shares)
