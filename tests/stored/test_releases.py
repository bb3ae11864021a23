"""What earlier releases stored still opens, answers, exports and resumes.

Each folder here was written by the release that it is named for, and never changes. It holds a generated capture of
three photos, a `finished` run with its `export.ply`, and a run of the same options that was `stopped` by Ctrl-C.
"""

import shutil
from pathlib import Path

import pytest
import torch
from skimage.io import imread
from skimage.metrics import peak_signal_noise_ratio

from perceptual_laga import Scene
from perceptual_laga.errors import InputError
from perceptual_laga.scene import run
from perceptual_laga.splat.ply import read_ply
from tests.plugin.in_process import checkpoint_of, ns, refusal, train

HERE = Path(__file__).parent
FINISHED = Path("runs/tabletop/perceptual-laga/finished")
STOPPED = Path("runs/tabletop/perceptual-splatfacto/stopped")
PHOTO = "frame_00002.jpg"
OPTIONS = ("--data", "capture", "--pipeline.model.max-gaussians", 100, "--pipeline.model.sh-degree", 1)


@pytest.fixture(autouse=True, params=sorted(path.parent.name for path in HERE.glob("*/runs")))
def in_a_copy_of_the_release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(HERE / request.param, tmp_path / "project"))


def psnr(folder):
    """On one of the training photos."""
    photo, render = imread(f"capture/images/{PHOTO}") / 255, Scene.load(folder).render(PHOTO).color
    return peak_signal_noise_ratio(photo, render, data_range=1)


def test_a_finished_run_answers_and_exports_as_it_did_with_no_photos():
    shutil.rmtree("capture")
    scene = Scene.load(FINISHED)
    (thing,) = scene.objects
    found = scene.query(thing.name)
    assert (thing.name, thing.level, len(found)) == ("strawberry", "whole", 42)
    assert not scene.query("aeroplane")
    assert found.mask(thing.photo).any() and thing.crop.size == (96, 96)
    scene.all.export("again.ply")
    torch.testing.assert_close(*(read_ply(Path(name)).gaussians.tensors() for name in ("again.ply", "export.ply")))


def test_nerfstudios_commands_open_a_finished_run():
    ns("exporter", "gaussian-splat", "--load-config", FINISHED / "config.yml", "--output-dir", ".")
    assert torch.equal(read_ply(Path("splat.ply")).gaussians.means, run.load_splat(FINISHED).gaussians.means)


def test_resuming_a_finished_run_keeps_its_language():
    before = {path.name for path in FINISHED.glob("*.pt")}
    ns("train", "perceptual-laga", "--load-config", FINISHED / "config.yml")
    assert {path.name for path in FINISHED.glob("*.pt")} == before and Scene.load(FINISHED).has_language


@pytest.mark.parametrize("in_place", [True, False])
def test_a_stopped_run_resumes_to_its_planned_step_and_quality(in_place):
    assert checkpoint_of(STOPPED).step == 11
    if in_place:
        ns("train", "perceptual-splatfacto", "--load-config", STOPPED / "config.yml")
    resumed = STOPPED if in_place else train(Path("new"), *OPTIONS, "--load-dir", STOPPED)
    assert checkpoint_of(resumed).step == 60
    assert psnr(resumed) > psnr(FINISHED) - 1


def test_files_that_a_gpu_saved_open_and_resume_on_a_cpu(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:0")
        for path in [*FINISHED.glob("*.pt"), *STOPPED.rglob("*.ckpt")]:
            torch.save(torch.load(path), path)
            assert b"cuda:0" in path.read_bytes()
    assert len(Scene.load(FINISHED, "cpu").select(0)) == 42
    resumed = train(Path("new"), *OPTIONS, "--load-dir", STOPPED, "--machine.device-type", "cpu")
    assert checkpoint_of(resumed).step == 60


@pytest.mark.parametrize("pattern", ["splat.pt", "language-*.pt", "*.ckpt"])
def test_a_file_of_a_newer_release_is_refused_by_name(pattern):
    (path,) = FINISHED.rglob(pattern)
    torch.save(torch.load(path) | {"version": 99}, path)
    if path.suffix == ".ckpt":
        message = refusal(Path("new"), *OPTIONS, "--load-dir", FINISHED)
    else:
        with pytest.raises(InputError) as refused:
            Scene.load(FINISHED)
        message = str(refused.value)
    assert path.name in message and "version 99" in message and "Upgrade perceptual-laga" in message


def test_a_checkpoint_of_version_2_resumes_with_its_partner():
    """It is of 0.1.0's capture. The other formats have not changed since."""
    stored = HERE / "checkpoint-2" / "step-000000020.ckpt"
    assert torch.load(stored)["version"] == 2
    resumed = train(Path("new"), *OPTIONS, "--load-checkpoint", stored, "--max-num-iterations", 60)
    assert checkpoint_of(resumed).reconstruction["partner"]["steps_done"] == 60
    assert psnr(resumed) > psnr(FINISHED) - 1.5
