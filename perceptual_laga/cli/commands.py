"""One function for each subcommand. Results go to standard output, and all else to standard error."""

import contextlib
import functools
import json
import operator
import shlex
import sys
import threading
from pathlib import Path

import numpy as np

from perceptual_laga.cli import NoMatch, tables
from perceptual_laga.errors import InputError
from perceptual_laga.scene import Scene, Selection
from perceptual_laga.scene.media import PICTURES, SPLATS, VIDEOS, check_suffix
from perceptual_laga.scene.run import find_run
from perceptual_laga.scene.selection import Style
from perceptual_laga.storage import atomic

_FIRST_QUERY = "rubber duck"


def demo(folder: Path, viewer: bool, train_options: list[str]) -> None:
    from perceptual_laga.cli.demonstration import finished_runs, train

    if not (runs := finished_runs(folder)) or train_options:
        train(folder, train_options)
        runs = finished_runs(folder)
    else:
        _tell(f"Using the run in {runs[-1]}. Delete it to train again.")
    run = runs[-1]
    print(f"\n$ {shlex.join(['perceptual-laga', 'query', str(run), _FIRST_QUERY])}")
    found = Scene.load(run).query(_FIRST_QUERY)
    print(tables.ranking(found.objects) if found else _no_match(found, _FIRST_QUERY), flush=True)
    if viewer:
        view(run)


def view(run: Path, host: str = "127.0.0.1", port: int = 7007) -> None:
    folder = find_run(run)
    from perceptual_laga.plugin.viewer import standalone

    print(f"The viewer is at {standalone.start(folder, host, port)}. Ctrl-C stops it.", flush=True)
    threading.Event().wait()


def query(
    run: Path,
    text: str | None,
    picture: Path | None,
    negatives: list[str],
    strictness: float,
    as_json: bool,
    masks: Path | None,
    export: Path | None,
) -> None:
    if picture and negatives:
        raise InputError("--not goes with a text, not with --picture.")
    if export:
        check_suffix(export, *SPLATS)
    scene = Scene.load(run)
    found = scene.query_picture(picture, strictness) if picture else scene.query(text or "", negatives, strictness)
    asked = text or str(picture)
    if as_json:
        nearest = [] if found else [each.to_dict() for each in found.candidates]
        print(_json({"query": asked, "matches": [each.to_dict() for each in found.objects], "nearest": nearest}))
    elif found:
        print(tables.ranking(found.objects))
    _require(found, asked)
    if export:
        _export(found, export)
    if masks:
        found.save_masks(masks)
        _tell(f"Wrote {len(scene.photo_names)} masks to {masks}.")


def objects(run: Path, as_json: bool, crops: Path | None) -> None:
    inventory = Scene.load(run).objects
    if crops:
        for each in inventory:
            with atomic(crops / f"{each.id}.jpg") as draft:
                each.crop.save(draft, quality="keep")
        _tell(f"Wrote {len(inventory)} crops to {crops}.")
    print(_json([each.to_dict() for each in inventory]) if as_json else tables.tree(inventory))


def export(
    run: Path,
    out: Path,
    keep: list[str],
    keep_id: list[int],
    remove: list[str],
    remove_id: list[int],
    negatives: list[str],
    strictness: float,
    ids: Path | None,
) -> None:
    check_suffix(out, *SPLATS)
    if ids:
        check_suffix(ids, ".npy")
    scene = Scene.load(run)

    def named(texts: list[str], numbers: list[int]) -> list[Selection]:
        found = [_require(scene.query(text, negatives, strictness), text) for text in texts]
        for text, selection in zip(texts, found, strict=True):
            _tell(f"{text!r} matches {', '.join(f'{each.name} (id {each.id})' for each in selection.objects)}.")
        return found + [scene.select(id) for id in numbers]

    kept = functools.reduce(operator.or_, named(keep, keep_id) or [scene.all])
    kept = functools.reduce(operator.sub, named(remove, remove_id), kept)
    if not kept:
        raise InputError(f"--remove leaves nothing to write to {out}.")
    with contextlib.ExitStack() as together:  # If the export is refused, no file changes.
        if ids:
            with together.enter_context(atomic(ids)).open("wb") as file:
                np.save(file, kept.object_ids())
        _export(kept, out)


def render(
    run: Path,
    out: Path,
    query: str | None,
    id: int | None,
    negatives: list[str],
    strictness: float,
    style: Style,
    photo: str | None,
    seconds: float,
) -> None:
    check_suffix(out, *PICTURES, *VIDEOS)
    video = out.suffix.lower() in VIDEOS
    if video and photo:
        raise InputError("--photo gives a still. Write to a .png or .jpg file, or leave it out for an orbit.")
    scene = Scene.load(run)
    if query is not None:
        shown = scene.query(query, negatives, strictness)
        if not (style == "heat" and photo):  # A heat map needs no match, but a camera needs something to frame.
            _require(shown, query)
    else:
        shown = scene.all if id is None else scene.select(id)
    if video:
        shown.save_orbit(out, style, seconds)
    else:
        shown.render(photo or shown.viewpoint(), style).save(out)
    _tell(f"Wrote {out}.")


def eval(run: Path, labels: Path, absent: list[str], sheet: Path | None, as_json: bool) -> None:
    from perceptual_laga.evaluation.report import evaluate
    from perceptual_laga.evaluation.sheet import write_contact_sheet

    sheet = sheet or find_run(run) / "contact_sheet.png"
    check_suffix(sheet, ".png")
    scene = Scene.load(run)
    report = evaluate(scene, labels, absent)
    print(_json(report.to_dict()) if as_json else tables.scores(report), flush=True)
    write_contact_sheet(scene, labels, sheet)
    _tell(f"Wrote {sheet}.")


def analyze(run: Path, out_dir: Path, ids: list[int]) -> None:
    from perceptual_laga.evaluation import analysis

    result = analysis.analyze(Scene.load(run), out_dir, ids)
    print(f"Similarities within and across objects overlap by {result.view_dependence.overlap:.0%}.")
    print(f"{result.view_dependence.incomplete:.0%} of single views fail to retrieve all of their own object.")
    _tell(f"Wrote {', '.join(map(str, result.files))}.")


def _require(found: Selection, asked: str) -> Selection:
    if not found:
        raise NoMatch(_no_match(found, asked))
    return found


def _no_match(found: Selection, asked: str) -> str:
    return f"No match for {asked!r}. These come nearest:\n{tables.ranking(found.candidates)}"


def _export(selection: Selection, path: Path) -> None:
    selection.export(path)
    _tell(f"Wrote {len(selection)} of the {len(selection.scene.gaussians)} Gaussians to {path}.")


def _json(value: object) -> str:
    return json.dumps(value, indent=2)


def _tell(message: str) -> None:
    print(message, file=sys.stderr)
