"""The installed commands, started as a user would start them."""

import os
import resource
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil


def launch(
    name: str, *arguments: object, cache: Path, variables: Mapping[str, str] = {}, **streams: Any
) -> psutil.Popen:
    environment = {**os.environ, **variables, "PERCEPTUAL_LAGA_CACHE": str(cache)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installation has its bytecode.
    command = [str(Path(sysconfig.get_path("scripts"), name)), *map(str, arguments)]
    return psutil.Popen(command, stdin=subprocess.DEVNULL, env=environment, **streams)


def finish(process: psutil.Popen) -> resource.struct_rusage:
    """Waits for it, and gives what it and its children used."""
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{process.args[0]} failed.")
    return usage


def peak_gigabytes(usage: resource.struct_rusage) -> float:
    """Of the largest process."""
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
