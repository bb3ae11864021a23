"""The manual's examples, links and names hold. tests/scene/test_manual.py runs those of the Python API."""

import argparse
import ast
import functools
import itertools
import os
import re
import runpy
import shlex
import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path

import pytest
import skimage.data
import torch
import tyro
from nerfstudio.utils import install_checks
from torch.distributed.run import get_args_parser

from perceptual_laga import cli
from tests.scene import toy

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
PROGRAM = re.compile(r"ns-[a-z-]+|perceptual-laga|python3?|torchrun|scripts/\w+|\.ci/run")
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def text(page):
    return PAGES[page].read_text(encoding="utf-8")


def blocks(page, *languages):
    return [code for language, code in FENCE.findall(text(page)) if language in languages]


def spans(markdown):
    return re.findall(r"`([^`]+)`", FENCE.sub("", markdown))


def shell_examples(page):
    """Blocks of commands, and the whole commands in running text."""
    unnamed = [code for code in blocks(page, "") if PROGRAM.match(code)]
    whole = [span for span in spans(text(page)) if re.match(r"python .*benchmarks|perceptual-laga \w+ RUN", span)]
    return blocks(page, "sh", "bash") + unnamed + whole


def commands(page):
    """The words of each call of one of our programs, without the variables set before it or any redirection."""
    for line in "\n".join(shell_examples(page)).replace("\\\n", " ").splitlines():
        words = shlex.shlex(line, posix=True, punctuation_chars=True)
        words.whitespace_split = True
        for ends, group in itertools.groupby(words, lambda word: word in (";", "&", "&&", "|", "||", ">", "<")):
            command = list(itertools.dropwhile(re.compile(r"\w+=").match, group))
            if not ends and command and PROGRAM.fullmatch(command[0]):
                yield command


COMMANDS = sorted({tuple(command) for page in PAGES for command in commands(page)})


class Parsed(BaseException):
    """A program has accepted its command line, and is stopped before it acts."""


@pytest.fixture
def only_parsing(monkeypatch, tmp_path):
    def stopping(parse):
        def stop(*arguments, **options):
            parse(*arguments, **options)
            raise Parsed

        return stop

    def idle(target):
        if isinstance(target, dict):
            return {name: idle(function) for name, function in target.items()}
        if getattr(target, "__module__", None) == "__main__" and not isinstance(target, type):
            return functools.wraps(target)(lambda *arguments, **options: None)
        return target

    for module, name in ((tyro, "cli"), (tyro.extras, "subcommand_cli_from_dict")):
        parse = stopping(getattr(module, name))
        monkeypatch.setattr(module, name, lambda target, parse=parse, **options: parse(idle(target), **options))
    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", stopping(argparse.ArgumentParser.parse_args))
    monkeypatch.setattr(install_checks, "check_colmap_installed", lambda command: None)
    monkeypatch.setattr(sys, "argv", ["python"])
    monkeypatch.chdir(tmp_path)


def start(program, *arguments):
    if program == "torchrun":
        launch = get_args_parser().parse_known_args(arguments)[0]
        runner = [] if launch.no_python else ["python", *["-m"] * launch.module]
        start(*runner, launch.training_script, *launch.training_script_args)
    elif program.startswith("python") and arguments[0] == "-m":
        sys.argv = list(arguments[1:])
        runpy.run_module(arguments[1], run_name="__main__")
    elif program.startswith("python"):
        sys.argv = list(arguments)
        runpy.run_path(str(ROOT / arguments[0]), run_name="__main__")
    else:
        sys.argv = [program, *arguments]
        entry_points(group="console_scripts")[program].load()()


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize("command", [c for c in COMMANDS if c[1:3] != ("-m", "pip")], ids=shlex.join)
def test_every_command_line_is_accepted_by_its_program(command, only_parsing):
    if "/" in command[0]:
        assert os.access(ROOT / command[0], os.X_OK)
    else:
        with pytest.raises(Parsed):
            start(*command)


@pytest.mark.parametrize(
    "line", ["ns-train perceptual-laga --no-such", "perceptual-laga query", "python -m benchmarks.step --no-such"]
)
def test_a_wrong_command_line_would_be_noticed(line, only_parsing):
    with pytest.raises(SystemExit):
        start(*line.split())


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_are_valid_shell_and_python(page):
    subprocess.run(["bash", "-n"], input="\n".join(shell_examples(page)), text=True, check=True)
    ast.parse("\n".join(blocks(page, "python")))


def test_the_tutorials_queries_and_exports_run(tmp_path, monkeypatch):
    words = {"$RUN": str(toy.save(tmp_path / "run")), "red mug": "a cup of coffee"}
    monkeypatch.chdir(tmp_path)
    for program, *arguments in commands("tutorial.md"):
        if program == "perceptual-laga" and arguments[0] != "view":
            assert cli.main([words.get(word, word) for word in arguments]) == 0
    assert {"mug.ply", "without_mug.ply", "mug.png"} <= {path.name for path in tmp_path.iterdir()}


def test_the_example_that_reads_a_capture_runs(tiny_capture, tmp_path, monkeypatch):
    (tmp_path / "garden").symlink_to(tiny_capture)
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("captures.md", "python")), names := {})
    assert names["pixels"].rgb.shape == (3, 72, 96)


def test_the_readmes_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = "\n".join(blocks("README.md", "python")).replace("red mug", "a cup of coffee")
    exec(example, names := {"run": toy.save(tmp_path / "run")})
    assert names["mug"].ids == (toy.CUP,) and (tmp_path / "without_mug.ply").exists()


def test_the_example_that_evaluates_runs(laga_run, tiny_capture, tmp_path, monkeypatch):
    (tmp_path / "teatime").symlink_to(tiny_capture)
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("evaluation.md", "python")), names := {"run": laga_run})
    assert names["report"].metrics()["pairs"] > 0


def test_the_example_that_calls_the_models_runs():
    photo, crops = torch.from_numpy(skimage.data.coffee()).permute(2, 0, 1), torch.rand(2, 3, 224, 224)
    exec("\n".join(blocks("models.md", "python")), names := {"photo": photo, "crops": crops})
    assert [names[name].shape for name in ("masks", "quality", "cosines")] == [(1, 3, 256, 256), (1, 3), (2, 1)]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCE.sub("", text(page))):
        path = PAGES[page].parent / target if target else PAGES[page]
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], target


def places(folder):
    """Every way to name a module of the folder or what it defines: `plan`, `plan.Plan`, `Plan.of` and so on."""

    def inside(node, path):
        yield from (".".join(path[first:]) for first in range(len(path)))
        for child in getattr(node, "body", ()):
            if isinstance(child, ast.ClassDef | ast.FunctionDef):
                yield from inside(child, [*path, child.name])

    for file in folder.rglob("*.py"):
        yield from inside(ast.parse(file.read_bytes()), list(file.relative_to(folder).with_suffix("").parts))


def test_the_code_that_the_method_page_names_exists():
    package, page = ROOT / "perceptual_laga", text("method.md")
    paths = [span for span in spans(page) if re.fullmatch(r"\w+/[\w/.]*", span)]
    assert [path for path in paths if not (package / path).exists() and not (ROOT / path).exists()] == []
    tables = re.findall(r"^(\|.*)Code in `(\w+)/`.*\n((?:\|.*\n)+)", page, re.MULTILINE)
    assert len(tables) >= 2
    for before, folder, rows in tables:
        named = {span for row in rows.splitlines() for span in spans(row.split("|")[before.count("|")])}
        assert named and named - set(places(package / folder)) == set()
