"""What registering our two methods adds to `ns-train --help`: importing them, and tyro's work on their options.

    python -m benchmarks.registration

The command takes many seconds, nearly all of it nerfstudio's imports, whose noise would hide the difference. So those
are loaded once, and the rest of the command is timed in forks of this process, with and without our entry points.
"""

import ast
import contextlib
import importlib
import importlib.util
import io
import multiprocessing
import statistics
import sys
import time
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path

import tyro

REGISTRY = "nerfstudio.configs.method_configs"


def import_nerfstudio() -> None:
    """Everything that the module which discovers methods imports, but not that module."""
    spec = importlib.util.find_spec(REGISTRY)
    assert spec is not None and spec.origin is not None
    for node in ast.parse(Path(spec.origin).read_text()).body:
        if isinstance(node, ast.ImportFrom) and node.module:
            importlib.import_module(node.module)


def seconds_to_help(registered: bool) -> float:
    methods = entry_points(group="nerfstudio.method_configs")
    found = EntryPoints(method for method in methods if registered or not method.name.startswith("perceptual-"))
    vars(sys.modules["nerfstudio.plugins.registry"])["entry_points"] = lambda group: found
    sys.argv = ["ns-train", "--help"]
    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()) as shown, contextlib.suppress(SystemExit):
        importlib.import_module("nerfstudio.scripts.train").entrypoint()
    seconds = time.process_time() - start
    if ("perceptual-laga" in shown.getvalue()) != registered:
        raise RuntimeError("Install perceptual-laga into this environment first.")
    return seconds


def main(repeats: int = 7) -> None:
    """Prints median processor times."""
    import_nerfstudio()
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        seconds = pool.map(seconds_to_help, [False, True] * repeats, chunksize=1)
    without, registered = statistics.median(seconds[::2]), statistics.median(seconds[1::2])
    print(f"After nerfstudio's imports: {without:.3f} s without our methods, {registered:.3f} s with them.")
    print(f"Registering adds {registered - without:.3f} s.")


if __name__ == "__main__":
    tyro.cli(main)
