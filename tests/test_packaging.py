"""The package as others get it: built, installed elsewhere, and run outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROBE = """
from importlib.metadata import distribution
from perceptual_laga.language import naming
print(naming.__file__, *(point.name for point in distribution("perceptual-laga").entry_points))
"""


def python(*arguments, site=None):
    environment = os.environ | ({"PYTHONPATH": str(site)} if site else {})
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=site and site.parent, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(source, site):
    python("-m", "pip", "install", "--no-deps", "--target", site, source)
    module, *entry_points = python("-c", PROBE, site=site).split()
    assert Path(module).is_relative_to(site)
    assert set(entry_points) == {"perceptual-laga", "perceptual-splatfacto"}


def test_a_built_wheel_trains(tiny_capture, tmp_path):
    python("-m", "build", "--outdir", tmp_path, ROOT)
    install(next(tmp_path.glob("*.whl")), site := tmp_path / "site")
    options = ["--data", tiny_capture, "--max-num-iterations", 6, "--vis", "none"]
    python("-m", "nerfstudio.scripts.train", "perceptual-splatfacto", *options, site=site)
    assert len(list(tmp_path.glob("outputs/*/*/*/splat.pt"))) == 1


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_it_installs_from_a_git_url(tmp_path):
    install(f"git+{ROOT.as_uri()}", tmp_path / "site")
