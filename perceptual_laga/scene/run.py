"""What a run's folder holds for us: the splat with its cameras, and its language field. Nothing else is read."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from perceptual_laga.errors import InputError, reading
from perceptual_laga.language.field import LanguageField
from perceptual_laga.splat.gaussians import Gaussians
from perceptual_laga.splat.view import Frame, View
from perceptual_laga.storage import Format, digest

FORMAT = Format("splat", 1)
SPLAT_FILE = "splat.pt"


@dataclass(frozen=True, eq=False)
class Splat:
    """A finished reconstruction, on the CPU and in the training frame."""

    gaussians: Gaussians
    views: list[View]
    frame: Frame
    key: str
    """A digest of the Gaussians. It names their language field, so that no other Gaussians ever find that file."""


def save_splat(run_folder: Path, gaussians: Gaussians, views: list[View], frame: Frame) -> None:
    """Saves a reconstruction. The folder's language field stays only if it was built on these very Gaussians."""
    gaussians = gaussians.map(lambda tensor: tensor.detach().cpu().contiguous())
    key = digest(*gaussians.tensors().values())
    stored_views = [view.to_payload() for view in views]
    payload = {"gaussians": gaussians.tensors(), "views": stored_views, "frame": frame.to_payload(), "key": key}
    FORMAT.save(run_folder / SPLAT_FILE, payload)
    for stale in set(run_folder.glob(_language_file("*"))) - {run_folder / _language_file(key)}:
        stale.unlink()


def save_language(run_folder: Path, field: LanguageField) -> None:
    """Saves the language field of the splat that the folder holds."""
    splat = load_splat(run_folder)
    if len(field.objects.cells) != len(splat.gaussians):
        raise ValueError(f"The field was built on other Gaussians than those in {run_folder}.")
    field.save(run_folder / _language_file(splat.key))


def load_splat(run_folder: Path) -> Splat:
    path = run_folder / SPLAT_FILE
    stored = FORMAT.load(path)
    with reading(path, "Copy the run again, or resume it."):
        views = [View.from_payload(view) for view in stored["views"]]
        if not re.fullmatch("[0-9a-f]+", stored["key"]) or not all(_stays_inside(view.name) for view in views):
            raise ValueError("it names files outside the run")
        gaussians = Gaussians.from_payload(stored["gaussians"])
        return Splat(gaussians, views, Frame.from_payload(stored["frame"]), stored["key"])


def load_language(run_folder: Path, splat: Splat) -> LanguageField | None:
    """The field that was built on `splat`, if the folder holds one."""
    path = run_folder / _language_file(splat.key)
    return LanguageField.load(path) if path.exists() else None


def has_language(run_folder: Path) -> bool:
    """A quick look that loads nothing."""
    return any(run_folder.glob(_language_file("*")))


def folder_of(run: Path) -> Path:
    """A run may be named by its folder or by its config.yml."""
    return run.parent if run.name == "config.yml" else run


def find_run(run: Path) -> Path:
    """The folder of a run that holds a splat, given that folder or its config.yml."""
    folder = folder_of(run)
    if (folder / SPLAT_FILE).is_file():
        return folder
    if not run.exists():
        raise InputError(f"{run} does not exist. Give a run's folder or its config.yml.")
    if (folder / "config.yml").is_file():
        raise InputError(
            f"{folder} holds no {SPLAT_FILE}: it is still training, was stopped early, or is another method's run. "
            "Let it finish, or resume it. To add language to a splatfacto run, give it to "
            "`ns-train perceptual-laga --data DIR --pipeline.splat RUN`."
        )
    inside = sorted(path.parent for depth in (1, 2, 3) for path in folder.glob("*/" * depth + SPLAT_FILE))
    runs = "".join(f"\n  {shlex.quote(str(path))}" for path in inside)
    remedy = (
        f"Give one of those inside it:{runs}" if inside else "Give the folder that ns-train wrote its config.yml to."
    )
    raise InputError(f"{run} is not a run. {remedy}")


def _language_file(key: str) -> str:
    return f"language-{key}.pt"


def _stays_inside(name: str) -> bool:
    """Masks are written under their photos' names, and a run may be a stranger's."""
    path = PureWindowsPath(name)  # It knows both kinds of slash.
    return not path.root and ".." not in path.parts
