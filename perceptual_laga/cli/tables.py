"""Results as text for people."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from perceptual_laga.scene import SceneObject

if TYPE_CHECKING:
    from perceptual_laga.evaluation.report import Report


def table(header: Sequence[str], rows: Sequence[Sequence[str]], left: Sequence[str]) -> str:
    """Aligned columns: to the left if their heading is in `left`, and otherwise to the right."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    formats = [f"{'<' if name in left else '>'}{width}" for name, width in zip(header, widths, strict=True)]
    return "\n".join("  ".join(map(format, row, formats)).rstrip() for row in [header, *rows])


def ranking(objects: Sequence[SceneObject]) -> str:
    return _objects(objects, [found.name for found in objects], "score", [f"{found.score:.2f}" for found in objects])


def tree(objects: Sequence[SceneObject]) -> str:
    """Each object below its parent, the largest first."""
    children: dict[int | None, list[SceneObject]] = defaultdict(list)
    for found in sorted(objects, key=lambda found: -found.num_gaussians):
        children[found.parent].append(found)

    def below(parent: int | None, indent: str) -> Iterator[tuple[SceneObject, str]]:
        for found in children[parent]:
            yield found, indent + found.name
            yield from below(found.id, indent + "  ")

    lines = dict(below(None, ""))
    parents = ["" if found.parent is None else str(found.parent) for found in lines]
    return _objects(list(lines), list(lines.values()), "parent", parents)


def scores(report: "Report") -> str:
    """Each query's IoU, then the summaries, with a column for each protocol."""
    by_query = {protocol: some.by_query() for protocol, some in report.protocols.items()}
    summaries = {protocol: some.summary() for protocol, some in report.protocols.items()}
    parts = [_by_protocol("query", by_query), _by_protocol("summary", summaries)]
    if report.absent:
        matched = [repr(text) for text, matches in report.absent.items() if matches]
        parts.append(" ".join([f"{len(matched)} of {len(report.absent)} absent queries matched.", *matched]))
    return "\n\n".join(parts)


def _by_protocol(heading: str, columns: dict[str, dict[str, float]]) -> str:
    names = dict.fromkeys(name for column in columns.values() for name in column)
    rows = [[name, *(str(round(of[name], 1)) if name in of else "" for of in columns.values())] for name in names]
    return table([heading, *columns], rows, [heading])


def _objects(objects: Sequence[SceneObject], names: Sequence[str], heading: str, values: Sequence[str]) -> str:
    # A capture's unit may be anything, so lengths get the decimals that its objects need.
    typical = sorted(float(found.box.size.max()) for found in objects)[len(objects) // 2] if objects else 0
    decimals = max(0, 2 - math.floor(math.log10(typical or 1) + 0.5))
    rows = [
        [str(found.id), name, found.level, value, str(found.num_gaussians)]
        + [f"{coordinate:.{decimals}f}" for coordinate in found.centre]
        + [" x ".join(f"{length:.{decimals}f}" for length in found.box.size)]
        for found, name, value in zip(objects, names, values, strict=True)
    ]
    return table(["id", "name", "level", heading, "gaussians", "x", "y", "z", "size"], rows, ["name", "level", "size"])
