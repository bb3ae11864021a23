"""The scene in a run's folder, which may still be training."""

import threading
from pathlib import Path

import torch

from perceptual_laga.errors import InputError
from perceptual_laga.progress import Progress
from perceptual_laga.scene import Scene
from perceptual_laga.scene.run import has_language


class Source:
    """Any thread may ask for the scene."""

    def __init__(self) -> None:
        self.run_folder: Path | None = None
        self.device: torch.device | None = None
        self.progress: Progress | None = None
        """Of the training that will give the run a language field, if one is under way."""
        self._loaded: dict[bool, Scene] = {}
        """By whether the folder had language then."""
        self._lock = threading.Lock()

    def scene(self) -> Scene:
        """The scene as far as it has been saved. Raises `InputError` while there is none to show."""
        if self.run_folder is None:
            raise InputError("The run's folder is not known, so there is nothing to query.")
        answers = has_language(self.run_folder)
        if self.progress is not None and not answers:
            raise InputError(f"Still training: {self.progress.stage}, {self.progress.fraction:.0%} done.")
        with self._lock:
            if answers not in self._loaded:
                self._loaded = {answers: Scene.load(self.run_folder, self.device)}
            return self._loaded[answers]
