"""What can be typed. Each subcommand's arguments are those of the function with its name in `commands`."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from pathlib import Path

_STATUS = "The exit status is 0 on success, 1 if nothing matches and 2 for an error."


def parser() -> ArgumentParser:
    main = ArgumentParser(
        "perceptual-laga",
        description="Finds, shows and exports the objects in a run of `ns-train perceptual-laga`.",
        epilog=_STATUS,
    )
    subcommands = main.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for describe in (_demo, _view, _query, _objects, _export, _render, _eval, _analyze):
        summary = describe.__doc__
        command = subcommands.add_parser(describe.__name__[1:], help=summary, description=summary, epilog=_STATUS)
        if describe is not _demo:
            command.add_argument("run", metavar="RUN", type=Path, help="a run's folder, or its config.yml")
        describe(command)
    return main


def _demo(command: ArgumentParser) -> None:
    """Train the built-in scene, answer a first query and open the viewer."""
    add = command.add_argument
    add("--folder", type=Path, default=Path("outputs/demo"), help="for its photos and runs (default: %(default)s)")
    add("--no-viewer", dest="viewer", action="store_false", help="stop after the first answer")
    add("train_options", nargs="*", metavar="-- OPTION", help="options for ns-train")


def _view(command: ArgumentParser) -> None:
    """Open the nerfstudio viewer, with a query box."""
    add = command.add_argument
    add("--host", default="127.0.0.1", help="the address to listen on; there is no login (default: %(default)s)")
    add("--port", type=_within(int, 1, 65535), default=7007, help="or the next free one (default: %(default)s)")


def _query(command: ArgumentParser) -> None:
    """List the objects that match a text or an example picture, best first."""
    what = command.add_mutually_exclusive_group(required=True)
    text = what.add_argument("text", metavar="TEXT", nargs="?", help='what to find, such as "red mug"')
    text.nargs = None  # It stays optional. With "?", Python 3.11 takes it as absent at the first option after RUN.
    what.add_argument("--picture", metavar="FILE", type=Path, help="in place of TEXT: find what looks like this")
    _matching(command)
    _json(command)
    add = command.add_argument
    add("--masks", metavar="DIR", type=Path, help="write a mask for every photo, aligned with its file")
    add("--export", metavar="FILE", type=Path, help="write the matches as a .ply or .spz splat")


def _objects(command: ArgumentParser) -> None:
    """List every object, each part below its whole."""
    _json(command)
    command.add_argument("--crops", metavar="DIR", type=Path, help="write each object's clearest crop, as ID.jpg")


def _export(command: ArgumentParser) -> None:
    """Write the scene, or some of it, as a splat in the capture's coordinates."""
    add = command.add_argument
    add("out", metavar="OUT", type=Path, help="a .ply or .spz file")
    for verb, effect in (("keep", "keep only"), ("remove", "leave out")):
        add(f"--{verb}", metavar="TEXT", action="append", default=[], help=f"{effect} what matches; may be repeated")
        add(f"--{verb}-id", metavar="ID", type=int, action="append", default=[], help="the same, by object id")
    _matching(command)
    add("--ids", metavar="FILE", type=Path, help="also write each Gaussian's object ids to this .npy file")


def _render(command: ArgumentParser) -> None:
    """Draw a query's answer, as a still or as an orbit video."""
    add = command.add_argument
    add("out", metavar="OUT", type=Path, help="a .png, .jpg or .mp4 file")
    what = command.add_mutually_exclusive_group()
    what.add_argument("--query", metavar="TEXT", help="what to find (default: the whole scene)")
    what.add_argument("--id", type=int, help="an object's id instead")
    _matching(command)
    styles = ("highlight", "heat", "isolate", "hide", "objects")
    add("--style", choices=styles, default="highlight", help="'objects' gives each a colour (default: %(default)s)")
    add("--photo", metavar="NAME", help="draw a still from this photo's camera, not from one that frames the answer")
    add("--seconds", type=_within(float, 0.1, 600), default=4.0, help="a video's length (default: %(default)s)")


def _eval(command: ArgumentParser) -> None:
    """Score a run's answers against labels."""
    add = command.add_argument
    add("--labels", metavar="DIR", type=Path, required=True, help="LERF-OVS or 3D-OVS labels, or a ScanNet point cloud")
    add("--absent", metavar="TEXT", nargs="+", action="extend", default=[], help="things that should find no match")
    add("--sheet", metavar="FILE", type=Path, help="for the contact sheet (default: RUN/contact_sheet.png)")
    _json(command)


def _analyze(command: ArgumentParser) -> None:
    """Plot how much the objects' embeddings depend on the view, and show an object's descriptors."""
    add = command.add_argument
    add("out_dir", metavar="OUT_DIR", type=Path, help="the folder for the pictures")
    add(
        "--id",
        dest="ids",
        metavar="ID",
        type=int,
        action="append",
        default=[],
        help="an object to show; may be repeated",
    )


def _matching(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--not", dest="negatives", metavar="TEXT", action="append", default=[], help="pass over what fits this better")
    add("--strictness", type=_within(float, 0, 1), default=0.5, help="from 0 to 1 (default: %(default)s)")


def _json(command: ArgumentParser) -> None:
    command.add_argument("--json", dest="as_json", action="store_true", help="print JSON instead of a table")


def _within(kind: Callable[[str], float], low: float, high: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= kind(text) <= high:
            raise ArgumentTypeError(f"{text} must be from {low} to {high}")
        return kind(text)

    return number
