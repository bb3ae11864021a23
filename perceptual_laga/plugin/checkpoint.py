"""Checkpoints that stock commands can load: nerfstudio's names and keys, with only tensors and plain values."""

import re
from dataclasses import dataclass
from pathlib import Path

from perceptual_laga.errors import InputError
from perceptual_laga.storage import Format, Payload

FORMAT = Format("checkpoint", 1)
USUAL_FOLDER = "nerfstudio_models"


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """All that a run needs to carry on."""

    step: int
    """The reconstruction steps done."""
    steps: int
    """Those planned."""
    pipeline: Payload
    """The Gaussians, as the pipeline's `state_dict`."""
    reconstruction: Payload | None
    """The optimisers, statistics and random state. None for a splat that came from elsewhere."""
    settings: dict[str, str]
    capture: str
    """A digest of the photos' names and poses."""

    def save(self, folder: Path, only_latest: bool) -> None:
        # Stock commands read every name in the folder as a step, so not even a draft may appear there.
        path, staged = folder / _name(self.step), folder.parent / ".staged.ckpt"
        for abandoned in folder.parent.glob(".*.ckpt"):
            abandoned.unlink()
        try:
            FORMAT.save(staged, vars(self))
            folder.mkdir(exist_ok=True)
            staged.replace(path)
        except (InputError, OSError) as error:  # The staged file's name would mean nothing to the user.
            raise InputError(f"{path} cannot be written. Check that its disk has room.") from error
        for older in set(_saved(folder)) - {path} if only_latest else ():
            older.unlink()

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        try:
            return cls(**FORMAT.load(path))
        except TypeError as error:
            raise InputError(f"{path} is damaged: it does not hold what a checkpoint should.") from error


def find_checkpoint(folder: Path, step: int | None = None) -> Path:
    """The checkpoint of `step`, or the latest, in a run's folder or in its folder of checkpoints."""
    saved = [
        path for path in _saved(folder / USUAL_FOLDER) or _saved(folder) if step is None or path.name == _name(step)
    ]
    if not saved:
        wanted = "no checkpoint" if step is None else f"no checkpoint of step {step}"
        raise InputError(f"{folder} holds {wanted}. Give the folder that ns-train wrote its config.yml to.")
    return saved[-1]


def _name(step: int) -> str:
    return f"step-{step:09d}.ckpt"


def _saved(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.ckpt") if re.fullmatch(r"step-\d{9}", path.stem))
