"""Progress bars with time left, and the same state for anyone else who wants to show it."""

import os
import sys
from collections.abc import Collection, Iterator
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


class Progress:
    """Where a run has got to. One thread calls `track`; any thread may read `stage` and `fraction`."""

    def __init__(self) -> None:
        self.stage = "Starting"
        self.fraction = 0.0

    def track(self, items: Collection[T], stage: str) -> Iterator[T]:
        """Yields `items` under a bar named `stage`. A log file gets a line every ten seconds, not every frame."""
        self.stage, self.fraction = stage, 0.0
        speaks = os.environ.get("RANK", "0") == "0"  # Under torchrun, one rank shows the job's progress.
        bar = tqdm(items, stage, mininterval=0.1 if sys.stderr.isatty() else 10.0, disable=not speaks)
        for done, item in enumerate(bar, start=1):
            yield item
            self.fraction = done / len(items)
