"""Trains the built-in scene through `ns-train`, as a user would."""

import contextlib
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from perceptual_laga import compute
from perceptual_laga.errors import InputError
from perceptual_laga.language.models import load_encoder
from perceptual_laga.language.settings import LanguageSettings
from perceptual_laga.scene.run import has_language

OPTIONS = "--max-num-iterations 1000 --pipeline.model.max-gaussians 100000 --pipeline.language.key-photos 10"
"""Enough for a small scene in small photos."""


def finished_runs(folder: Path) -> list[Path]:
    """Oldest first: ns-train names them by the time."""
    return sorted(run for run in (folder / "perceptual-laga").glob("*") if has_language(run))


def train(folder: Path, options: Sequence[str]) -> None:
    """Any `options` take the place of the demo's own."""
    capture = folder / "capture"
    if not (capture / "transforms.json").exists():
        from perceptual_laga.demo import write_capture

        write_capture(capture)
    folder = folder.resolve()
    arguments = ["perceptual-laga", "--data", str(capture), "--output-dir", str(folder.parent)]
    arguments += ["--experiment-name", folder.name, "--vis", "none", *(options or OPTIONS.split())]
    print(f"$ ns-train {shlex.join(arguments)}", file=sys.stderr)
    python = [sys.executable, "-W", "ignore::FutureWarning"]
    training = subprocess.Popen([*python, "-m", "nerfstudio.scripts.train", *arguments])
    try:
        if not options:
            _cache_the_vocabulary()
        training.wait()
    finally:  # Ctrl-C reaches ns-train too, and it saves before it leaves.
        training.wait()
    if training.returncode or not finished_runs(folder):
        raise InputError(f"ns-train left no finished run in {folder}. Its messages, above, say why.")


def _cache_the_vocabulary() -> None:
    """ns-train leaves all cores but one idle while it imports and compiles, and will need this later."""
    from perceptual_laga.language.naming import embedded_words

    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, threads - 1))
    with contextlib.suppress(InputError):  # ns-train reports the same fault.
        embedded_words(load_encoder(LanguageSettings().encoder, compute.default_device()))
    torch.set_num_threads(threads)
