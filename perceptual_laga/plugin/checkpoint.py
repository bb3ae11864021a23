"""Checkpoints that stock commands can load: nerfstudio's names and keys, with only tensors and plain values."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from perceptual_laga.errors import InputError, reading
from perceptual_laga.plugin.migrations import checkpoint_from_version_1
from perceptual_laga.storage import Format, Payload

USUAL_FOLDER = "nerfstudio_models"
FORMAT = Format("checkpoint", 2, {1: checkpoint_from_version_1})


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
    settings: Payload
    capture: str
    """A digest of the photos' names and poses."""
    former_defaults: Payload = field(default_factory=dict)
    """Settings that the user left to the release that began the run, and whose defaults have changed since."""

    def save(self, folder: Path, only_latest: bool) -> None:
        # Stock commands read every name in the folder as a step, so not even a draft may appear there.
        FORMAT.save(path := folder / _name(self.step), vars(self), drafts=folder.parent)
        for other in _saved(folder) if only_latest else ():
            if other < path:  # When a job breaks, two of its ranks may save at once.
                other.unlink(missing_ok=True)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        with reading(path, "Give a checkpoint that ns-train wrote."):
            return cls(**FORMAT.load(path))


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
