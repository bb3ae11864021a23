"""nerfstudio's own commands, from their command lines on, without the ten seconds that a new process takes."""

import importlib
import sys
from unittest import mock

import pytest

from perceptual_laga.plugin.checkpoint import Checkpoint, find_checkpoint


def ns(script, *arguments):
    with mock.patch.object(sys, "argv", [script, *map(str, arguments)]):
        importlib.import_module(f"nerfstudio.scripts.{script}").entrypoint()


def train(outputs, *arguments, method="perceptual-splatfacto", name="run"):
    """Returns the run's folder."""
    naming = ["--output-dir", outputs, "--experiment-name", "scene", "--timestamp", name]
    ns("train", method, *naming, "--vis", "none", *arguments)
    return outputs / "scene" / method / name


def refusal(outputs, *arguments, **options):
    """The message with which ns-train exits, having written nothing."""
    before = set(outputs.rglob("*"))
    with pytest.raises(SystemExit) as ending:
        train(outputs, *arguments, **options)
    assert set(outputs.rglob("*")) == before
    assert isinstance(ending.value.code, str)
    return ending.value.code


def checkpoint_of(run):
    return Checkpoint.load(find_checkpoint(run))
