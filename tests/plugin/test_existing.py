import json
import pickle
import shutil
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig

from perceptual_laga.errors import InputError
from perceptual_laga.language.stage import LanguageStage
from perceptual_laga.plugin.data import read_capture
from perceptual_laga.plugin.existing import read_splat
from perceptual_laga.scene.run import has_language, load_splat
from perceptual_laga.splat import transform
from perceptual_laga.splat.gaussians import SH_C0
from perceptual_laga.splat.ply import write_ply
from perceptual_laga.splat.view import Frame
from tests.plugin.captures import edited, moved
from tests.plugin.in_process import ns, refusal, train
from tests.scene import toy


@pytest.fixture(scope="module")
def splat(splat_run):
    return load_splat(splat_run)


def read(source, data):
    return read_splat(source, read_capture(data, 96), data, torch.device("cpu"))


def assert_same(gaussians, expected):
    torch.testing.assert_close(gaussians.tensors(), expected.tensors(), atol=1e-3, rtol=0)


def write_splatfacto_run(folder, gaussians, frame, data, extra=None):
    """What splatfacto leaves, in a frame of its own. Training it needs a GPU."""
    parser = NerfstudioDataParserConfig(data=data, center_method="focus", scale_factor=3).setup()
    outputs = parser.get_dataparser_outputs()
    outputs.save_dataparser_transform(folder / "dataparser_transforms.json")
    first = json.loads((data / "transforms.json").read_text())["frames"][1]
    in_capture, in_run = torch.tensor(first["transform_matrix"]).double(), outputs.cameras.camera_to_worlds[0].double()
    rotation, scale = in_run[:, :3] @ in_capture[:3, :3].T, outputs.dataparser_scale
    theirs = Frame(rotation, in_capture[:3, 3] - rotation.T @ in_run[:, 3] / scale, scale)
    tensors = transform.to_training(transform.to_capture(gaussians, frame), theirs).tensors()
    state = {f"_model.gauss_params.{name}": tensor for name, tensor in tensors.items()}
    (folder / "nerfstudio_models").mkdir()
    stored = {"step": 9, "pipeline": state, "schedulers": {"means": {"_last_lr": [np.float64(1e-4)]}}, "extra": extra}
    torch.save(stored, folder / "nerfstudio_models/step-000000009.ckpt")
    return folder


def test_our_own_run_is_taken_as_it_is(splat, splat_run, tiny_capture):
    assert_same(read(splat_run / "config.yml", tiny_capture), splat.gaussians)


def test_a_ply_in_the_coordinates_of_a_far_capture_lands_in_the_training_frame(splat, tiny_capture, tmp_path):
    write_ply(tmp_path / "a.ply", transform.to_capture(splat.gaussians, splat.frame), (5e6, 5e6, 5e6))
    assert_same(read(tmp_path / "a.ply", moved(tiny_capture, tmp_path / "far", 1, 5e6)), splat.gaussians)


def test_a_splatfacto_run_is_moved_from_its_frame_to_ours(splat, tiny_capture, tmp_path):
    with edited(tiny_capture, data := tmp_path / "processed") as meta:
        meta["applied_transform"] = [[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0]]
    run = write_splatfacto_run(tmp_path / "run", splat.gaussians, splat.frame, data)
    assert_same(read(run, data), splat.gaussians)


def test_splatfactos_colour_logits_become_harmonics(splat, tiny_capture, tmp_path):
    flat = replace(splat.gaussians, features_rest=splat.gaussians.features_rest[:, :0])
    flat = replace(flat, features_dc=flat.features_dc.clamp(-1.5, 1.5))
    theirs = replace(flat, features_dc=(0.5 + SH_C0 * flat.features_dc).logit())
    assert_same(read(write_splatfacto_run(tmp_path, theirs, splat.frame, tiny_capture), tiny_capture), flat)


def test_a_checkpoint_that_would_run_code_is_refused(splat, tiny_capture, tmp_path):
    class Copier:
        def __reduce__(self):
            return shutil.copy, (__file__, str(tmp_path / "copied"))

    run = write_splatfacto_run(tmp_path / "run", splat.gaussians, splat.frame, tiny_capture, Copier())
    with pytest.raises(InputError, match="not a splatfacto checkpoint") as refused:
        read(run, tiny_capture)
    assert isinstance(refused.value.__cause__, pickle.UnpicklingError) and not (tmp_path / "copied").exists()


def test_a_ply_trained_on_the_colmap_model_behind_a_processed_capture_is_turned(splat, tiny_capture, tmp_path):
    applied = torch.tensor([[1, 0, 0, 0.5], [0, 0, 1, 0], [0, -1, 0, 2]]).double()
    with edited(tiny_capture, data := tmp_path / "processed") as meta:
        meta["applied_transform"] = applied.tolist()
    to_colmap = Frame(applied[:, :3].T, applied[:, 3], 1.0)
    write_ply(tmp_path / "a.ply", transform.to_training(transform.to_capture(splat.gaussians, splat.frame), to_colmap))
    gaussians = read(tmp_path / "a.ply", data)
    signs = (gaussians.quats * splat.gaussians.quats).sum(dim=1, keepdim=True).sign()  # q and -q are one rotation.
    assert_same(replace(gaussians, quats=signs * gaussians.quats), splat.gaussians)


def test_what_ns_export_writes_of_a_language_run_can_be_taken_over(splat, laga_run, tiny_capture, tmp_path):
    ns("exporter", "gaussian-splat", "--load-config", laga_run / "config.yml", "--output-dir", tmp_path)
    visible = splat.gaussians.opacities[:, 0].sigmoid() >= 1 / 255
    assert_same(read(tmp_path / "splat.ply", tiny_capture), splat.gaussians[visible])


def test_a_ply_in_an_unknown_frame_is_refused(splat, tiny_capture, tmp_path):
    write_ply(tmp_path / "a.ply", transform.to_capture(splat.gaussians, toy.FRAME))
    with pytest.raises(InputError, match="does not look like the photos"):
        read(tmp_path / "a.ply", tiny_capture)


def test_options_of_the_skipped_reconstruction_are_refused(splat_run, tiny_capture, tmp_path):
    options = ["--max-num-iterations", 5, "--pipeline.model.sh-degree", 1, "--pipeline.splat", splat_run]
    message = refusal(tmp_path, "--data", tiny_capture, *options, method="perceptual-laga")
    assert "Leave out --max-num-iterations, --pipeline.model.sh-degree" in message


def test_language_is_added_to_a_ply_also_after_an_interruption(splat, tiny_capture, tmp_path, monkeypatch):
    options = ["--pipeline.language.key-photos", 2, "--pipeline.language.point-grid", 2]
    write_ply(ply := tmp_path / "a.ply", transform.to_capture(splat.gaussians, splat.frame))
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="143"):
        patch.setattr(LanguageStage, "build", lambda *_: signal.raise_signal(signal.SIGTERM))
        train(tmp_path, "--data", tiny_capture, "--pipeline.splat", ply, *options, method="perceptual-laga")
    ply.unlink()
    run = tmp_path / "scene/perceptual-laga/run"
    assert not has_language(run)
    ns("train", "perceptual-laga", "--load-config", run / "config.yml")
    assert has_language(run)
    assert_same(load_splat(run).gaussians, splat.gaussians)
