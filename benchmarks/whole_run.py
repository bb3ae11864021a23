"""A default run through the installed commands, with nothing cached but the pretrained models and the kernels.

python -m benchmarks.whole_run capture DIR OUT   # ns-train, then ns-eval
python -m benchmarks.whole_run demo OUT          # to the first answer, compiling the kernels too
"""

import json
import tempfile
import time
from pathlib import Path

import tyro

from benchmarks.commands import finish, launch, peak_gigabytes


def timed(name: str, *arguments: object, cache: Path, **variables: str) -> float:
    """Runs a command, and prints its wall time and its largest process."""
    start = time.perf_counter()
    usage = finish(launch(name, *arguments, cache=cache, variables=variables))
    seconds = time.perf_counter() - start
    print(f"{name}: {seconds:.0f} s, {peak_gigabytes(usage):.2f} GB at the peak", flush=True)
    return seconds


def capture(data: Path, out: Path, /, ranks: int = 1) -> None:
    """Trains into `out`, which must be new. Its cache and its times stay there, for `language.py` and `peers.py`."""
    out.mkdir(parents=True)
    options = "--data", data, "--output-dir", out
    launcher = ["torchrun", "--standalone", "--nproc-per-node", str(ranks), "--no-python"] if ranks > 1 else []
    seconds = timed(*launcher, "ns-train", "perceptual-laga", *options, cache=out / "cache")
    (config,), (splat,), (field,) = (out.glob(f"*/*/*/{name}") for name in ("config.yml", "splat.pt", "language-*.pt"))
    language = field.stat().st_mtime - splat.stat().st_mtime
    print(f"of which the language stage: {language:.0f} s", flush=True)
    (out / "seconds.json").write_text(json.dumps({"all": seconds, "language": language}))
    timed("ns-eval", "--load-config", config, "--output-path", out / "eval.json", cache=out / "cache")
    print(json.dumps(json.loads((out / "eval.json").read_text())["results"], indent=2))


def demo(out: Path, /) -> None:
    """Runs the demo into `out`, which must be new."""
    out.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as kernels:
        timed("perceptual-laga", "demo", "--folder", out, "--no-viewer", cache=out / "cache", NUMBA_CACHE_DIR=kernels)


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"capture": capture, "demo": demo})
