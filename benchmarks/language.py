"""What each step of the language stage gives, on a splat that is trained once.

    PERCEPTUAL_LAGA_CACHE=OUT/cache python -m benchmarks.language CAPTURE RUN [--only WORD ...]

Every row is the defaults with one change, or the paper's recipe with one change. Scores are mIoU under the 3D
occluded protocol, for the labels' own words and for those in queries/reworded.json, and the share of queries/absent.txt
that match. Masks and embeddings come from the cache where they can, so the time is only for what a row had to compute.
"""

import contextlib
import functools
import json
import statistics
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import tyro

from perceptual_laga import compute
from perceptual_laga.evaluation.labels import PhotoLabels, read_labels
from perceptual_laga.evaluation.protocols import iou, resized
from perceptual_laga.language.descriptors import k_means
from perceptual_laga.language.field import LanguageField
from perceptual_laga.language.naming import name_objects
from perceptual_laga.language.settings import LanguageSettings
from perceptual_laga.language.stage import LanguageStage
from perceptual_laga.perceptual.settings import default_longest_side
from perceptual_laga.plugin.data import read_capture
from perceptual_laga.progress import Progress
from perceptual_laga.scene import Scene

QUERIES = Path(__file__).parent / "queries"
OURS = LanguageSettings()
PAPER = LanguageSettings(
    point_grid=32, follow_objects=False, grouping="affinity", blank_crops=True, relevance="canonical"
)
FIXED_K = {"descriptors.adaptive_k_means": lambda embeddings, most, seed: k_means(embeddings, 3, seed)}
NO_WEIGHTS = {"descriptors.descriptor_weights": lambda centroids, embeddings: torch.ones(len(centroids))}


@dataclass(frozen=True)
class Row:
    name: str
    settings: LanguageSettings = field(default_factory=LanguageSettings)
    patches: dict[str, Any] = field(default_factory=dict)
    """Replacements within `perceptual_laga.language`, for what is not worth an option."""
    seed: int = 42


ROWS = [
    Row("defaults"),
    Row("seed 1", seed=1),
    Row("seed 2", seed=2),
    Row("one mean embedding", replace(OURS, max_descriptors=1)),
    Row("fixed K = 3", patches=FIXED_K),
    Row("no weights", patches=NO_WEIGHTS),
    Row("best descriptor alone", patches={"relevance.ALL_VIEWS": 0.0}),
    Row("no rival words", patches={"relevance.RIVALRY": 0.0}),
    Row("no doubt of small things", patches={"relevance.SMALLNESS": 0.0}),
    Row("stuff like things", patches={"relevance.STUFF": 1.0}),
    Row("no plain names", patches={"relevance.NAME_WITHIN": 0.0}),
    Row("no preference for wholes", patches={"query.WHOLE": 0.0}),
    Row("canonical phrases, arg max", replace(OURS, relevance="canonical")),
    Row("heaps kept", patches={"heaps._made_of": lambda parts, groups, evidence: []}),
    Row("blanked crops", replace(OURS, blank_crops=True)),
    Row("no following of objects", replace(OURS, follow_objects=False)),
    Row("point grid, no following", replace(OURS, point_grid=32, follow_objects=False)),
    Row("affinity and HDBSCAN", replace(OURS, grouping="affinity")),
    Row("paper", PAPER),
    Row("paper, one mean embedding", replace(PAPER, max_descriptors=1), NO_WEIGHTS),
    Row("paper, fixed K = 3", PAPER, FIXED_K | NO_WEIGHTS),
    Row("paper, adaptive K, no weights", PAPER, NO_WEIGHTS),
]


def scores(scene: Scene, labels: PhotoLabels) -> str:
    reworded = json.loads((QUERIES / "reworded.json").read_text(encoding="utf-8"))
    absent = (QUERIES / "absent.txt").read_text(encoding="utf-8").splitlines()
    mask = functools.cache(lambda ids, photo: scene.select(*ids).mask(photo))

    def miou(texts: list[str]) -> str:
        ids = {query: found.ids for query, found in zip(labels.queries, scene.query_many(texts), strict=True)}
        pairs = [(mask(ids[label.query], photo), label.mask) for photo, some in labels.photos.items() for label in some]
        return f"{100 * statistics.fmean(iou(resized(answer, truth.shape), truth) for answer, truth in pairs):.1f}"

    other = miou([reworded[query] for query in labels.queries]) if set(labels.queries) <= set(reworded) else ""
    return f"{miou(list(labels.queries))} | {other} | {sum(map(bool, scene.query_many(absent)))}/{len(absent)}"


def main(capture: Path, run: Path, /, only: tuple[str, ...] = ()) -> None:
    """Prints a Markdown table. With `only`, just the rows whose names start with one of those words."""
    splat, device = Scene.load(run), compute.default_device()
    photos = read_capture(capture, default_longest_side(device.type)).photos.training()
    labels = read_labels(capture)
    if not isinstance(labels, PhotoLabels):
        raise SystemExit("This needs labels on photos.")
    labels = labels.matched(splat.views)
    built: dict[str, LanguageField] = {}
    print("| | mIoU | reworded | absent that match | objects | seconds |\n|---|---|---|---|---|---|")
    for row in (row for row in ROWS if row.name.startswith(only or "")):
        start, stage = time.perf_counter(), LanguageStage(row.settings, device)
        with contextlib.ExitStack() as patches:
            for name, value in row.patches.items():
                patches.enter_context(patch(f"perceptual_laga.language.{name}", value))
            # Rows that differ only after the crops are embedded share all that comes before.
            early = replace(row.settings, max_descriptors=0, relevance="vocabulary"), row.seed
            key = repr((early, [name for name in row.patches if name.startswith("heaps")]))
            if key not in built:
                built[key] = stage.build(splat.gaussians, photos, row.seed, Progress())
            found = name_objects(
                built[key].objects, built[key].sightings, stage.encoder, row.settings, row.seed, Progress()
            )
            seconds = time.perf_counter() - start
            scene = Scene(splat.gaussians, list(splat.views.values()), splat.frame, found)
            print(f"| {row.name} | {scores(scene, labels)} | {len(found.objects)} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
