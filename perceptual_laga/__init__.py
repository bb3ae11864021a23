"""Posed photos in, a Gaussian splat that answers text queries out."""

import importlib
from typing import TYPE_CHECKING, Any

from perceptual_laga.errors import InputError

if TYPE_CHECKING:
    from perceptual_laga.scene import Scene, Selection

__all__ = ["InputError", "Scene", "Selection"]


def __getattr__(name: str) -> Any:
    # Imported at first use, so that `perceptual-laga --help` does not wait for torch.
    if name in __all__:
        return getattr(importlib.import_module("perceptual_laga.scene"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
