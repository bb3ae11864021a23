"""Checkpoints that stock commands can load: nerfstudio's names and keys, with only tensors and plain values."""

import ast
import math
import re
from dataclasses import dataclass
from pathlib import Path

import torch

from perceptual_laga.errors import InputError, reading
from perceptual_laga.storage import Format, Payload

USUAL_FOLDER = "nerfstudio_models"


def _from_version_1(payload: Payload) -> Payload:
    """It held the settings as text, and no partner, radii or count of contained gradients."""
    words = {"inf": math.inf, "random": "random", "black": "black", "white": "white"}
    settings = {name: words.get(text) or ast.literal_eval(text) for name, text in payload["settings"].items()}
    if (run := payload["reconstruction"]) is not None:
        statistics = run.pop("strategy")
        run |= {name: statistics.pop(name) for name in ("extent", "sparse_seeds")}
        run |= {"contained": 0, "statistics": statistics | {"max_radius": torch.zeros_like(statistics["views"])}}
    return payload | {"settings": settings | {"co_regularize": False}}


FORMAT = Format("checkpoint", 2, {1: _from_version_1})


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
