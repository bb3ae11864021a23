"""A default run through the installed commands, with nothing cached but the pretrained models and the kernels.

python -m benchmarks.whole_run capture DIR OUT   # ns-train, then ns-eval
python -m benchmarks.whole_run demo OUT          # to the first answer, compiling the kernels too
"""

import json
import os
import resource
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import tyro


def timed(name: str, *arguments: object, **environment: str) -> float:
    """Runs a command with an empty cache, and prints its wall time and its largest process."""
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        call(name, *arguments, **{"PERCEPTUAL_LAGA_CACHE": cache} | environment)
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{name}: {seconds:.0f} s, {peak / 1e9:.2f} GB at the peak", flush=True)
    return seconds


def call(name: str, *arguments: object, **environment: str) -> None:
    command = [str(Path(sysconfig.get_path("scripts"), name)), *map(str, arguments)]
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, env=os.environ | environment)


def capture(data: Path, out: Path, /, ranks: int = 1) -> None:
    """Trains into `out`, which must be new. Its cache and its times stay there, for `language.py` and `peers.py`."""
    out.mkdir(parents=True)
    options = "--data", data, "--output-dir", out
    launcher = ["torchrun", "--standalone", "--nproc-per-node", str(ranks), "--no-python"] if ranks > 1 else []
    seconds = timed(*launcher, "ns-train", "perceptual-laga", *options, PERCEPTUAL_LAGA_CACHE=str(out / "cache"))
    (config,), (splat,), (field,) = (out.glob(f"*/*/*/{name}") for name in ("config.yml", "splat.pt", "language-*.pt"))
    language = field.stat().st_mtime - splat.stat().st_mtime
    print(f"of which the language stage: {language:.0f} s", flush=True)
    (out / "seconds.json").write_text(json.dumps({"all": seconds, "language": language}))
    call("ns-eval", "--load-config", config, "--output-path", out / "eval.json")
    print(json.dumps(json.loads((out / "eval.json").read_text())["results"], indent=2))


def demo(out: Path, /) -> None:
    """Runs the demo into `out`, which must be new."""
    out.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as kernels:
        timed("perceptual-laga", "demo", "--folder", out, "--no-viewer", NUMBA_CACHE_DIR=kernels)


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"capture": capture, "demo": demo})
