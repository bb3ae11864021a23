"""Time and quality through ns-train, start-up included, beside OpenSplat's CPU build.

    python -m benchmarks.race CAPTURE --opensplat PATH/TO/opensplat

OpenSplat is timed over its first steps, which are its quickest, and multiplied.
"""

import tempfile
from pathlib import Path

import tyro

from benchmarks.harness import Scorer
from benchmarks.step import theirs
from benchmarks.whole_run import timed
from perceptual_laga.plugin.data import read_capture
from perceptual_laga.scene import Scene

WHOLE = 2**14


def main(capture: Path, /, opensplat: Path, steps: tuple[int, ...] = (300, 2000), their_steps: int = 2000) -> None:
    """Trains once for each number of `steps`, and scores the held-out photos."""
    peer = their_steps * theirs(opensplat, capture, steps=40, sh_degree_interval=500)
    print(f"OpenSplat, {their_steps:,} steps: {peer:,.0f} s")
    photos = read_capture(capture, WHOLE).photos
    for count in steps:
        with tempfile.TemporaryDirectory() as out:
            options = "--data", capture, "--output-dir", out, "--max-num-iterations", count
            alike = "--machine.device-type", "cpu", "--pipeline.datamanager.longest-side", WHOLE
            seconds = timed("ns-train", "perceptual-splatfacto", *options, *alike, cache=Path(out))
            gaussians = Scene.load(next(Path(out).glob("*/*/*")), "cpu").gaussians
        scores = Scorer(photos, gaussians.device, None).score(gaussians)
        print(f"Ours, {count:,} steps: {seconds:.0f} s, 1/{peer / seconds:.1f} of that; {scores}; {scores.fps:.0f} fps")


if __name__ == "__main__":
    tyro.cli(main)
