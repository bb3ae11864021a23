"""The installed commands, run as a user would, with standard input closed."""

import subprocess
import sysconfig
from pathlib import Path


def command_line(name, *arguments):
    return [str(Path(sysconfig.get_path("scripts")) / name), *map(str, arguments)]


def run(name, *arguments, status=0, **options):
    done = subprocess.run(
        command_line(name, *arguments), stdin=subprocess.DEVNULL, capture_output=True, text=True, **options
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def train(method, outputs, *arguments):
    """Runs ns-train, and returns the folder of the run that it made under `outputs`."""
    run("ns-train", method, "--output-dir", outputs, "--vis", "none", *arguments)
    (config,) = outputs.glob("*/*/*/config.yml")
    return config.parent
