"""The package as others get it: built, installed elsewhere, and run outside the checkout."""

import ast
import os
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, version
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
NEEDED, FOR_DEVELOPERS = PROJECT["dependencies"], PROJECT["optional-dependencies"]["dev"]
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


def imported(folders):
    """The other projects' top-level modules that these folders import."""
    nodes = [
        node
        for folder in folders
        for path in (ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
    ]
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    names |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    ours = {path.name for path in ROOT.iterdir()}
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names - ours


@pytest.mark.parametrize(
    ("folders", "requirements"),
    [(["perceptual_laga", "method_configs"], NEEDED), (["tests", "benchmarks", "docs"], NEEDED + FOR_DEVELOPERS)],
)
def test_whatever_is_imported_is_declared(folders, requirements):
    declared, owners = {canonicalize_name(Requirement(line).name) for line in requirements}, packages_distributions()
    modules = imported(folders)
    assert "torch" in modules
    assert {name for name in modules if declared.isdisjoint(map(canonicalize_name, owners.get(name, ())))} == set()


def test_every_range_is_closed_and_holds_the_version_under_test():
    for requirement in map(Requirement, NEEDED + FOR_DEVELOPERS):
        assert {bound.operator for bound in requirement.specifier} in ({"=="}, {">=", "<"}), requirement
        assert version(requirement.name) in requirement.specifier, requirement
