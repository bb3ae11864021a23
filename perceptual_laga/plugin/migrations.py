"""Checkpoints of earlier releases, as today's."""

import ast
import math

import torch

from perceptual_laga.storage import Payload

_DEFAULTS_IN_1 = {"ssim_lambda": 0.2, "sensitivity_lambda": 0.1, "initial_scale": 0.5, "initial_opacity": 0.3}
_BETA_IN_1 = 0.999


def checkpoint_from_version_1(payload: Payload) -> Payload:
    """It held the settings as text, and no partner, radii or count of contained gradients."""
    words = {"inf": math.inf, "random": "random", "black": "black", "white": "white"}
    settings = {name: words.get(text) or ast.literal_eval(text) for name, text in payload["settings"].items()}
    former = {name: settings.pop(name) for name, value in _DEFAULTS_IN_1.items() if settings[name] == value}
    if (run := payload["reconstruction"]) is not None:
        statistics = run.pop("strategy")
        run |= {name: statistics.pop(name) for name in ("extent", "sparse_seeds")}
        run |= {"contained": 0, "statistics": statistics | {"max_radius": torch.zeros_like(statistics["views"])}}
        run["beta"] = _BETA_IN_1
    return payload | {"settings": settings, "former_defaults": former | {"co_regularize": False}}
