import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import termios
import time
import urllib.request
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch
from nerfstudio.models.splatfacto import SplatfactoModelConfig
from nerfstudio.utils import writer
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils._pytree import tree_leaves

from perceptual_laga import Scene, compute, perceptual
from perceptual_laga.perceptual.training import Reconstruction
from perceptual_laga.plugin import announce
from perceptual_laga.plugin.model import PerceptualModelConfig
from perceptual_laga.plugin.refusals import unsupported_changes
from perceptual_laga.scene.run import has_language, load_splat
from perceptual_laga.splat.ply import read_ply
from tests.caps import full_disk
from tests.commands import command_line
from tests.plugin.captures import edited, moved, repeated, seeds, without_split
from tests.plugin.in_process import checkpoint_of, ns, refusal, train

STEPS = 24
KILLED_IN_THE_SAVE_OF_STEP_15 = """
import os, signal, torch
from nerfstudio.scripts.train import entrypoint

def save(payload, file, whole=torch.save):
    whole(payload, file)
    if payload["step"] == 15:
        file.truncate(file.tell() // 2)
        os.kill(os.getpid(), signal.SIGKILL)

torch.save = save
entrypoint()
"""


@pytest.fixture(scope="module")
def short(tiny_capture):
    return ["--data", tiny_capture, "--max-num-iterations", STEPS, "--pipeline.model.max-gaussians", 7000]


@pytest.fixture(scope="module")
def unbroken(short, tmp_path_factory):
    return train(tmp_path_factory.mktemp("outputs"), *short)


def after_step(monkeypatch, number, act):
    step = Reconstruction.step

    def step_then_act(self):
        loss = step(self)
        if self.steps_done == number:
            act()
        return loss

    monkeypatch.setattr(Reconstruction, "step", step_then_act)


def checkpoints(run):
    return sorted(path.name for path in (run / "nerfstudio_models").iterdir())


def test_a_run_ends_at_its_planned_step_with_one_checkpoint_and_a_splat(unbroken):
    assert checkpoints(unbroken) == ["step-000000024.ckpt"]
    assert torch.equal(
        checkpoint_of(unbroken).pipeline["_model.gauss_params.means"], load_splat(unbroken).gaussians.means
    )
    assert not has_language(unbroken)


@pytest.mark.parametrize(("number", "in_place"), [(signal.SIGINT, True), (signal.SIGTERM, False)])
def test_a_signal_saves_and_the_resumed_run_is_the_unbroken_one(
    short, unbroken, tmp_path, monkeypatch, capsys, number, in_place
):
    after_step(monkeypatch, 7, lambda: [signal.raise_signal(number) for _ in range(2)])
    with pytest.raises(SystemExit) as ending:
        train(tmp_path, *short)
    run = tmp_path / "scene/perceptual-splatfacto/run"
    assert (ending.value.code, checkpoints(run)) == (128 + number, ["step-000000007.ckpt"])
    assert f"ns-train perceptual-splatfacto --load-config {run}/config.yml" in capsys.readouterr().err
    if in_place:
        ns("train", "perceptual-splatfacto", "--load-config", run / "config.yml")
    else:
        run = train(tmp_path, *short[:2], *short[4:], "--load-dir", run / "nerfstudio_models", name="again")
    assert checkpoint_of(run).step == STEPS
    resumed, expected = load_splat(run).gaussians, load_splat(unbroken).gaussians
    torch.testing.assert_close(resumed.tensors(), expected.tensors())


def test_closing_the_terminal_saves(tiny_capture, tmp_path):
    options = ["--data", tiny_capture, "--output-dir", tmp_path, "--vis", "none", "--max-num-iterations", 10**5]
    options += ["--steps-per-save", 10**5]
    terminal, inside = os.openpty()
    termios.tcsetwinsize(inside, (24, 120))

    def log_in():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
        os.login_tty(inside)

    process = subprocess.Popen(command_line("ns-train", "perceptual-splatfacto", *options), preexec_fn=log_in)
    os.close(inside)
    shown = b""
    while not re.search(rb"Reconstructing: .* [1-9]\d*/", shown):
        shown += os.read(terminal, 4096)
    os.close(terminal)
    assert process.wait() == 128 + signal.SIGHUP
    assert checkpoint_of(next(tmp_path.glob("*/*/*"))).step > 0


def test_a_kill_in_the_middle_of_a_save_loses_only_the_steps_since_the_last(short, unbroken, tmp_path):
    options = ["--output-dir", tmp_path, "--vis", "none", "--steps-per-save", 5, *short]
    command = [sys.executable, "-c", KILLED_IN_THE_SAVE_OF_STEP_15, "perceptual-splatfacto", *map(str, options)]
    assert subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == -signal.SIGKILL
    (run,) = tmp_path.glob("*/*/*")
    assert checkpoints(run) == ["step-000000010.ckpt"] and len(list(run.glob(".*"))) == 1
    ns("train", "perceptual-splatfacto", "--load-config", run / "config.yml")
    assert not list(run.glob(".*"))
    torch.testing.assert_close(load_splat(run).gaussians.tensors(), load_splat(unbroken).gaussians.tensors())


def test_no_nan_is_saved_after_a_nan_gradient_a_zero_quaternion_and_a_gaussian_on_a_camera(
    short, tmp_path, monkeypatch
):
    step, image_loss = Reconstruction.step, compute.image_loss

    def spoilt_loss(*arguments):
        loss, gradient = image_loss(*arguments)
        gradient[:, 20, 30] = torch.nan
        return loss, gradient

    def spoilt_step(self):
        with monkeypatch.context() as patch:
            if self.steps_done == 2:
                patch.setattr(compute, "image_loss", spoilt_loss)
                positions = torch.stack([view.camera.position for view in self.photos.views])
                self.params["means"].data[: len(positions)] = positions
                self.params["quats"].data[::50] = 0
            return step(self)

    monkeypatch.setattr(Reconstruction, "step", spoilt_step)
    run = train(tmp_path, *short)
    tensors = [leaf for leaf in tree_leaves(vars(checkpoint_of(run))) if torch.is_tensor(leaf)]
    assert len(tensors) > 20 and all(tensor.isfinite().all() for tensor in tensors)
    (scene := Scene.load(run)).all.export(tmp_path / "all.ply")
    assert len(read_ply(tmp_path / "all.ply").gaussians) == len(scene.gaussians)


def test_a_save_that_fails_halfway_leaves_the_checkpoint_before_it(short, tmp_path, monkeypatch):
    with contextlib.ExitStack() as stack, pytest.raises(SystemExit, match=r"(?s)04.ckpt cannot be .*--load-config"):
        after_step(monkeypatch, 3, lambda: stack.enter_context(full_disk(500_000)))
        train(tmp_path, *short, "--steps-per-save", 2)
    run = tmp_path / "scene/perceptual-splatfacto/run"
    assert checkpoint_of(run).step == 2 and list(run.rglob("*.ckpt")) == [run / "nerfstudio_models/step-000000002.ckpt"]


def test_the_command_serves_on_loopback_stops_on_sigterm_and_shows_no_traceback(tiny_capture, tmp_path):
    arguments = command_line("ns-train", "perceptual-splatfacto", "--data", tiny_capture, "--steps-per-save", 1)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(arguments, cwd=tmp_path, text=True, **pipes) as process:
        try:
            address = next(line for line in process.stdout if line.startswith("Viewer running")).split()[-1]
            assert address.startswith("http://127.0.0.1:")
            assert urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address).status == 200
            while process.poll() is None and not any(tmp_path.glob("outputs/*/*/*/config.yml")):
                time.sleep(0.05)
            process.terminate()
            said = process.stdout.read()
        except BaseException:
            process.kill()
            raise
    assert process.returncode == 128 + signal.SIGTERM and "Traceback" not in said
    (run,) = tmp_path.glob("outputs/tiny/perceptual-splatfacto/*")
    step = checkpoint_of(run).step
    assert (f"Stopped at step {step}." if step else "Stopped.") in said and "--load-config" in said


def test_an_existing_run_is_not_replaced(short, unbroken):
    assert "already holds a run" in refusal(unbroken.parents[2], *short)


def test_a_run_that_was_shared_without_its_config_is_not_replaced(short, unbroken, tmp_path):
    (folder := tmp_path / "scene/perceptual-splatfacto/run").mkdir(parents=True)
    shutil.copy(unbroken / "splat.pt", folder)
    assert "already holds a run" in refusal(tmp_path, *short)


def test_of_two_runs_that_start_in_the_same_second_the_slower_is_refused(short, unbroken, tmp_path, monkeypatch):
    folder = tmp_path / "scene/perceptual-splatfacto/run"
    monkeypatch.setattr(announce, "start", lambda *_: shutil.copytree(unbroken, folder, dirs_exist_ok=True))
    with pytest.raises(SystemExit, match="already holds a run"):
        train(tmp_path, *short)
    assert checkpoints(folder) == checkpoints(unbroken)


def test_a_seed_fixes_every_bit_of_the_splat(short, unbroken, tmp_path):
    again, other = (load_splat(train(tmp_path, *short, "--machine.seed", n, name=str(n))).key for n in (42, 43))
    assert again == load_splat(unbroken).key != other


def test_a_moved_run_does_not_silently_start_again(short, tmp_path):
    elsewhere = train(tmp_path, *short[:2], "--max-num-iterations", 1).rename(tmp_path / "elsewhere")
    with pytest.raises(SystemExit, match="give it to --load-dir"):
        ns("train", "perceptual-splatfacto", "--load-config", elsewhere / "config.yml")


def test_a_checkpoint_carries_on_only_with_its_own_capture_and_settings(short, unbroken, tiny_capture, tmp_path):
    resume = ["--load-dir", unbroken]
    assert "--pipeline.model.max-gaussians 7000" in refusal(tmp_path, *short[:2], *resume)
    other = moved(tiny_capture, tmp_path / "other", 2, 0)
    assert "other photos or poses" in refusal(tmp_path, "--data", other, *short[2:], *resume)
    assert "24 steps are done" in refusal(tmp_path, *short[:2], "--max-num-iterations", 5, *resume, *short[4:])
    assert "no checkpoint of step 3" in refusal(tmp_path, *short, *resume, "--load-step", 3)
    cut = tmp_path / "cut.ckpt"
    cut.write_bytes(next(unbroken.rglob("*.ckpt")).read_bytes()[:9999])
    assert "cut.ckpt is missing or damaged" in refusal(tmp_path, *short, "--load-checkpoint", cut)


@pytest.mark.parametrize(
    "options",
    [
        "--pipeline.model.use-bilateral-grid True --pipeline.model.rasterize-mode antialiased --mixed-precision True",
        "--pipeline.model.camera-optimizer.mode SO3xR3 --pipeline.datamanager.camera-res-scale-factor 0.5",
        "--pipeline.model.sh-degree 4",
        "--pipeline.datamanager.longest-side 0",
        "--pipeline.datamanager.cache-gigabytes nan",
        "--machine.num-devices 2",
        "--start-paused True",
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused_by_name(short, tmp_path, options):
    message = refusal(tmp_path, *short, *options.split())
    assert all(option.removesuffix(".mode") in message for option in options.split()[::2])


def test_an_option_of_splatfacto_is_accepted_only_if_reconstruction_reads_it():
    source = "".join(path.read_text() for path in Path(perceptual.__file__).parent.glob("*.py"))
    for name in {option.name for option in fields(SplatfactoModelConfig)} - {"_target", "eval_num_rays_per_chunk"}:
        refused = unsupported_changes(PerceptualModelConfig(**{name: "changed"}))
        assert bool(refused) != bool(re.search(rf"settings\.{name}\b", source)), name


def test_a_bad_capture_is_refused_before_anything_is_written(tiny_capture, tmp_path):
    (shutil.copytree(tiny_capture, tmp_path / "bad") / "images/frame_00003.jpg").write_bytes(b"")
    assert "frame_00003.jpg is empty" in refusal(tmp_path, "--data", tmp_path / "bad")


def test_missing_weights_are_refused_before_training(short, tmp_path):
    option = ["--pipeline.language.segmenter", tmp_path / "no-such-model"]
    assert "no-such-model" in refusal(tmp_path, *short, *option, method="perceptual-laga")


@pytest.mark.parametrize("photos", [1, 3])
def test_a_few_black_photos_without_seed_points_still_give_a_splat(tiny_capture, tmp_path, photos):
    with edited(tiny_capture, tmp_path / "black") as meta:
        without_split(meta)
        del meta["ply_file_path"], meta["frames"][photos:]
    for path in (tmp_path / "black/images").iterdir():
        Image.new("RGB", (96, 72)).save(path)
    gaussians = load_splat(train(tmp_path, "--data", tmp_path / "black", "--max-num-iterations", 12)).gaussians
    assert len(gaussians) and all(tensor.isfinite().all() for tensor in gaussians.tensors().values())


def test_a_short_run_on_thousands_of_photos_still_densifies(tiny_capture, tmp_path):
    run = train(tmp_path, "--data", repeated(tiny_capture, tmp_path / "many", 3000), "--max-num-iterations", 30)
    splat = load_splat(run)
    assert len(splat.views) == 3000 and len(splat.gaussians) > len(seeds(tiny_capture)[0])


def test_a_gpu_without_a_cuda_compiler_is_refused_with_the_fix_and_the_alternative(short, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gsplat.cuda._backend", SimpleNamespace(_C=None))
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**9))
    message = refusal(tmp_path, *short)
    assert "nvcc" in message and "work on the CPU" in message and os.environ["MAX_JOBS"] == "1"


def test_a_named_dataparser_and_tensorboard_work_as_usual(short, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "EVENT_WRITERS", [])
    logging = ["--vis", "tensorboard", "--steps-per-eval-image", 12, "--steps-per-eval-all-images", 24]
    run = train(tmp_path, *short, *logging, "nerfstudio-data", "--center-method", "none")
    assert not load_splat(run).frame.origin.any()
    writer.EVENT_WRITERS[0].tb_writer.close()
    logged = EventAccumulator(str(run)).Reload().Tags()["scalars"]
    assert {"Train Loss", "Eval Images Metrics/psnr", "Eval Images Metrics Dict (all images)/ssim"} <= set(logged)
