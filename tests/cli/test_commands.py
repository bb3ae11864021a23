import json
import os

import av
import numpy as np
import pytest
from PIL import Image

from perceptual_laga.cli import main
from perceptual_laga.cli.arguments import parser
from perceptual_laga.splat.ply import read_ply
from tests import commands
from tests.scene import toy
from tests.scene.toy import CARD, CUP, CUP_TOP, RIGHT_CAT, WALL

COFFEE = "a cup of coffee"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return toy.save(tmp_path_factory.mktemp("a run"))


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder, checks its status, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        try:
            returned = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            returned = exit.code
        printed = capsys.readouterr()
        assert returned == status, printed.err
        assert "Traceback" not in printed.err
        return printed

    return call


def test_a_query_prints_a_table_and_writes_masks_and_a_splat(command, run, tmp_path):
    header, row = command("query", run, COFFEE, "--masks", "masks", "--export", "cup.ply").out.splitlines()

    assert header.split()[:4] == ["id", "name", "level", "score"]
    assert row.split()[:4] == [str(CUP), "coffee", "cup", "whole"]
    assert len(read_ply(tmp_path / "cup.ply").gaussians) == CARD
    assert Image.open(tmp_path / "masks" / f"{toy.DISTORTED}.png").size == (321, 241)


def test_a_query_gives_json_in_the_captures_coordinates(command, run):
    (wall,) = json.loads(command("query", run, "brick wall", "--json").out)["matches"]
    assert (wall["id"], wall["level"], wall["parent"]) == (WALL, "whole", None)
    assert np.allclose(wall["centre"], toy.in_capture(0.0, 0.6, 1.2), atol=0.1)


@pytest.mark.parametrize("line", ["RUN mug --json", "RUN --json mug", "--json RUN mug", "RUN --not cup mug --json"])
def test_a_querys_options_may_stand_anywhere(line):
    arguments = parser().parse_args(["query", *line.split()])
    assert (arguments.run.name, arguments.text, arguments.as_json) == ("RUN", "mug", True)


def test_no_match_is_status_1_with_the_nearest_and_no_file(run, tmp_path):
    text = "../fire engine =1+1 {1+1} <img src=x>"
    arguments = ["query", run, text, "--json", "--masks", "masks", "--export", "a.ply"]
    ended = commands.run("perceptual-laga", *arguments, status=1, cwd=tmp_path)
    answer = json.loads(ended.stdout)

    assert f"No match for '{text}'" in ended.stderr
    assert (answer["query"], answer["matches"], len(answer["nearest"])) == (text, [], 5)
    assert not any(tmp_path.iterdir())


def test_objects_are_listed_as_a_tree_as_json_and_as_crops(command, run, tmp_path):
    lines = command("objects", run, "--crops", "crops").out.splitlines()
    listed = json.loads(command("objects", run, "--json").out)

    cup = next(index for index, line in enumerate(lines) if "coffee cup" in line)
    assert lines[cup + 1].index("table") == lines[cup].index("coffee") + 2 == lines[cup + 2].index("grain") - 2
    assert [each["name"] for each in listed] == toy.NAMES
    assert Image.open(tmp_path / "crops" / f"{CUP}.jpg").size == (64, 64)


def test_export_keeps_and_removes_by_text_and_by_id(command, run, tmp_path):
    choices = [
        "--keep",
        COFFEE,
        "--keep-id",
        RIGHT_CAT,
        "--keep-id",
        WALL,
        "--remove-id",
        CUP_TOP,
        "--remove",
        "brick wall",
    ]
    said = command("export", run, "some.ply", *choices, "--ids", "ids.npy").err

    assert f"'brick wall' matches brick wall (id {WALL})." in said
    assert len(read_ply(tmp_path / "some.ply").gaussians) == CARD // 2 + CARD
    assert np.load(tmp_path / "ids.npy")[:, 0].tolist() == [CUP] * (CARD // 2) + [RIGHT_CAT] * CARD


def test_export_does_not_pass_over_a_removal_that_matches_nothing(command, run, tmp_path):
    assert "No match" in command("export", run, "rest.ply", "--remove", "fire engine", status=1).err
    assert not any(tmp_path.iterdir())


def test_render_writes_stills_and_videos(command, run, tmp_path):
    command("render", run, "--query", COFFEE, "cup.png", "--photo", toy.DISTORTED, "--style", "isolate")
    command("render", run, "--id", CUP, "cup.mp4", "--seconds", 0.1)

    drawn = (np.array(Image.open(tmp_path / "cup.png")) < 250).any(axis=2)
    cup = toy.scene().select(CUP).mask(toy.DISTORTED)
    assert (drawn & cup).sum() / (drawn | cup).sum() > 0.7
    with av.open(tmp_path / "cup.mp4") as video:
        assert video.streams.video[0].frames == 3


def test_eval_scores_labels_and_analyze_draws_its_plots(command, run, tmp_path):
    (tmp_path / "labels").mkdir()
    wall = [[0, 0], [159, 0], [159, 40], [0, 40]]
    label = {"category": "brick wall", "segmentation": wall, "bbox": [0, 0, 159, 40]}
    info = {"name": toy.FRONT, "width": 160, "height": 120}
    (tmp_path / "labels" / "a.1.json").write_text(json.dumps({"info": info, "objects": [label]}))
    mask = toy.scene().select(WALL).mask(toy.FRONT)
    iou = 100 * mask[:41].sum() / (41 * 160 + mask[41:].sum())

    scores = command("eval", run, "--labels", "labels", "--absent", "fire engine", "--sheet", "sheet.png").out
    command("analyze", run, "plots", "--id", CUP)

    assert scores.splitlines()[1].split()[:3] == ["brick", "wall", f"{iou:.1f}"]
    assert "0 of 1 absent queries matched" in scores
    assert {path.name for path in tmp_path.rglob("*.png")} >= {"sheet.png", "similarity.png", f"object_{CUP}.png"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["query", "nowhere", "cat"], "nowhere does not exist"),
        (["query", "RUN", " "], "empty"),
        (["query", "RUN", "--json"], "TEXT --picture is required"),
        (["query", "RUN", "--picture", "a.png", "cat"], "not allowed with"),
        (["query", "RUN", "--picture", "a.png"], "a.png is missing"),
        (["query", "RUN", "cat", "--strictness", "2"], "from 0 to 1"),
        (["query", "PLAIN", "cat"], "--pipeline.splat"),
        (["export", "PLAIN", "a.ply", "--ids", "a.npy"], "--pipeline.splat"),
        (["export", "RUN", "a.obj", "--ids", "a.npy"], "a.obj must end in .ply or .spz"),
        (["export", "RUN", "a.ply", "--keep-id", "99"], "no object 99"),
        (["export", "RUN", "a.ply", "--keep-id", "1", "--remove-id", "1"], "leaves nothing"),
        (["render", "RUN", "a.gif"], "must end in .png or .jpg or .jpeg or .mp4"),
        (["render", "RUN", "a.mp4", "--photo", toy.FRONT], "--photo gives a still"),
        (["eval", "RUN", "--labels", "nowhere"], "nowhere does not exist"),
        (["view", "nowhere"], "nowhere does not exist"),
    ],
)
def test_a_mistake_is_status_2_with_the_remedy_and_no_file(
    command, run, tmp_path, tmp_path_factory, arguments, message
):
    runs = {"RUN": run, "PLAIN": toy.save(tmp_path_factory.mktemp("plain"), language=False)}
    assert message in command(*(runs.get(word, word) for word in arguments), status=2).err
    assert not any(tmp_path.iterdir())


def test_a_refused_export_leaves_the_file_of_ids_alone(command, run, tmp_path):
    for name in ("ids.npy", "file"):
        (tmp_path / name).write_text("earlier")
    command("export", run, "file/a.ply", "--ids", "ids.npy", status=2)
    assert (tmp_path / "ids.npy").read_text() == "earlier"


def test_help_does_not_wait_for_torch():
    ended = commands.run("perceptual-laga", "query", "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "--masks" in ended.stdout
    assert "argparse" in ended.stderr
    assert "torch" not in ended.stderr


def test_a_broken_installation_is_status_2(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('torch is broken')")
    broken = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert "torch is broken" in commands.run("perceptual-laga", "query", "RUN", "cat", status=2, env=broken).stderr
