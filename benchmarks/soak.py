"""Kills ns-train at random moments of every stage, resumes it each time, and compares the end with an unbroken run.

python -m benchmarks.soak OUT [--data DIR] [--kills 20] [--steps 600] [--key-photos 4]

Without --data it uses a small generated capture. The status is 1 if anything was lost.
"""

import contextlib
import itertools
import json
import math
import random
import re
import signal
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import psutil
import tyro

from benchmarks.commands import launch
from perceptual_laga.demo import write_capture
from perceptual_laga.plugin.checkpoint import Checkpoint, find_checkpoint
from perceptual_laga.scene.run import load_splat

SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
TOLERANCES = {"psnr": 0.2, "miou": 3.0}
STARTING = "Starting"
STAGE = re.compile(r"^(Finished|[A-Z][\w ]+(?=: +\d+%\|))", re.MULTILINE)
"""The name on a progress bar, or the run's last words."""


@dataclass(frozen=True)
class Run:
    """A folder for one run, with its own cache and the log of its latest process."""

    home: Path
    options: list[str]

    @property
    def folder(self) -> Path:
        return self.home / "soak/perceptual-laga/run"

    @property
    def log(self) -> str:
        return (self.home / "log.txt").read_text(errors="replace")

    def stages(self) -> list[str]:
        """Those that the latest process has begun."""
        return [STARTING, *dict.fromkeys(STAGE.findall(self.log))]

    def step(self) -> int:
        """Loads the whole checkpoint, so a damaged one ends the soak."""
        return Checkpoint.load(find_checkpoint(self.folder)).step if (self.folder / "config.yml").exists() else 0

    def train(self) -> psutil.Popen:
        """Starts the run, or resumes it if it has begun."""
        if (config := self.folder / "config.yml").exists():
            return self._start("ns-train", "perceptual-laga", "--load-config", config)
        naming = ["--output-dir", self.home, "--experiment-name", "soak", "--timestamp", "run"]
        return self._start("ns-train", "perceptual-laga", *naming, *self.options)

    def scores(self) -> dict[str, float]:
        path = self.home / "eval.json"
        self.finish(self._start("ns-eval", "--load-config", self.folder / "config.yml", "--output-path", path))
        return json.loads(path.read_text())["results"]

    def finish(self, process: psutil.Popen) -> None:
        if process.wait():
            sys.exit(self.log)

    def _start(self, name: str, *arguments: object) -> psutil.Popen:
        self.home.mkdir(exist_ok=True)
        with (self.home / "log.txt").open("w") as log:
            return launch(name, *arguments, cache=self.home / "cache", stdout=log, stderr=log)


def time_stages(run: Run) -> dict[str, float]:
    """Runs to the end, and gives the seconds of each stage in order."""
    process = run.train()
    began: dict[str, float] = {}
    while process.poll() is None:
        for stage in run.stages():
            began.setdefault(stage, time.monotonic())
        time.sleep(0.02)
    run.finish(process)
    return {stage: began[following] - began[stage] for stage, following in itertools.pairwise(began)}


def kill(run: Run, stages: list[str], delay: float, number: signal.Signals) -> str:
    """Signals a new process `delay` into the first of `stages`, or as it moves on to another. Says where it was."""
    saved, process, due = run.step(), run.train(), math.inf
    while process.poll() is None and time.monotonic() < due and (stage := run.stages()[-1]) not in stages[1:]:
        if stage == stages[0]:
            due = min(due, time.monotonic() + delay)
        time.sleep(0.02)
    stage = run.stages()[-1]
    with contextlib.suppress(psutil.NoSuchProcess):
        process.send_signal(number)
    status = process.wait()
    if "Finished in" in run.log:
        return "too late"
    # Until nerfstudio has loaded, a signal ends the process in Python's own way.
    orderly = number != signal.SIGKILL and stage != STARTING
    stopped = re.search(r"Stopped at step (\d+)", run.log)
    if status not in (-number, 128 + number) or (orderly and (status < 0 or "Traceback" in run.log)):
        sys.exit(f"{number.name} gave status {status}:\n{run.log}")
    if run.step() < max(saved, int(stopped[1]) if stopped else 0):
        sys.exit(f"{number.name} lost steps:\n{run.log}")
    return stage


def main(
    out: Path, /, data: Path | None = None, kills: int = 20, steps: int = 600, key_photos: int = 4, seed: int = 0
) -> None:
    """`out` must be new, and `data` needs labels."""
    out.mkdir(parents=True)
    if data is None:
        write_capture(data := out / "capture", photos=16, width=256, height=192)
    options = f"--vis none --max-num-iterations {steps} --steps-per-save 25 --pipeline.language.key-photos {key_photos}"
    unbroken, broken = (Run(out / name, ["--data", str(data), *options.split()]) for name in ("unbroken", "broken"))
    seconds, chance = time_stages(unbroken), random.Random(seed)
    order = list(seconds)
    # Each stage gets a kill, and the long ones get the rest. The last is so short that its kill would come too late.
    aimed = order[:-1]
    shares = Counter([*aimed, *chance.choices(aimed, [seconds[stage] for stage in aimed], k=kills)][:kills])
    hit = []
    for stage, number in zip(shares.elements(), itertools.cycle(SIGNALS)):
        delay = chance.uniform(0, seconds[stage] / (1 if stage == STARTING else shares[stage]))
        hit.append(kill(broken, order[order.index(stage) :], delay, number))
        print(f"{number.name} in {hit[-1]}: step {broken.step()} is saved", flush=True)
    broken.finish(broken.train())

    print(f"{kills - hit.count('too late')} kills: {dict(Counter(hit))}")
    print(
        "The splats are",
        "identical" if load_splat(broken.folder).key == load_splat(unbroken.folder).key else "different",
    )
    faults = [f"{path} was left behind" for path in broken.folder.rglob(".*")]
    expected, found = unbroken.scores(), broken.scores()
    for name, tolerance in TOLERANCES.items():
        print(f"{name}: {found[name]:.2f}, and {expected[name]:.2f} unbroken")
        if abs(found[name] - expected[name]) > tolerance:
            faults.append(f"{name} differs by more than {tolerance}")
    sys.exit("\n".join(faults) or 0)


if __name__ == "__main__":
    tyro.cli(main)
