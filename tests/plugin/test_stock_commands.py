import json
import shutil
import sys
from pathlib import Path
from subprocess import check_output

import numpy as np
import pytest
import torch
import yaml
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.utils.eval_utils import eval_setup
from PIL import Image

from perceptual_laga import Scene, compute
from perceptual_laga.evaluation.report import evaluate
from perceptual_laga.language.settings import LanguageSettings
from perceptual_laga.plugin.pipeline import LanguagePipelineConfig
from perceptual_laga.plugin.run_config import RunConfig
from perceptual_laga.scene.run import load_splat
from perceptual_laga.splat.ply import read_ply
from tests.plugin.in_process import ns, train


def ns_eval(run, folder):
    where = ["--output-path", folder / "scores.json", "--render-output-path", folder]
    ns("eval", "--load-config", run / "config.yml", *where)
    return json.loads((folder / "scores.json").read_text())["results"]


@pytest.fixture(scope="module")
def pipeline(splat_run):
    return eval_setup(splat_run / "config.yml")[1]


def test_ns_eval_scores_the_held_out_photo(splat_run, tiny_capture, tmp_path):
    scores = ns_eval(splat_run, tmp_path)
    photo = np.asarray(Image.open(tiny_capture / "images/frame_00001.jpg")) / 255
    render = np.asarray(Image.open(tmp_path / "eval_img_0000.png"))[:, 96:] / 255
    assert scores["psnr"] == pytest.approx(-10 * np.log10(np.mean((photo - render) ** 2)), abs=0.05)
    assert scores["psnr"] > -10 * np.log10(photo.var(axis=(0, 1)).mean())
    assert 0.3 < scores["ssim"] < 1 and 0 < scores["lpips"] < 0.6 and scores["fps"] > 0
    assert scores["num_gaussians"] == len(load_splat(splat_run).gaussians)
    assert (scores["lpips_backbone"], scores["scored_photos"]) == ("vgg", "held out") and "miou" not in scores


def test_ns_eval_scores_queries_and_does_not_vouch_for_an_imported_splats_split(laga_run, tiny_capture, tmp_path):
    scores = ns_eval(laga_run, tmp_path)
    expected = evaluate(Scene.load(laga_run), tiny_capture / "label").metrics()
    assert expected["miou"] > 0 and {name: scores[name] for name in expected} == pytest.approx(expected)
    assert "may have trained on them" in scores["scored_photos"]


def test_ns_render_draws_a_dataset_and_a_video(splat_run, tmp_path):
    config = ["--load-config", splat_run / "config.yml"]
    ns("render", "dataset", *config, "--output-path", tmp_path, "--split", "train", "--downscale-factor", 2)
    names = {"gt-rgb", "rgb", "depth", "accumulation", "background", "sensitivity"}
    assert {path.name for path in (tmp_path / "train").iterdir()} == names
    assert Image.open(tmp_path / "train/sensitivity/frame_00002.jpg").size == (48, 36)
    steps = ["--pose-source", "train", "--interpolation-steps", 2]
    ns("render", "interpolate", *config, *steps, "--output-path", tmp_path / "tour.mp4")
    assert (tmp_path / "tour.mp4").stat().st_size > 1000


@pytest.mark.parametrize("degree", [0, 2])
def test_ns_export_gives_the_runs_gaussians_from_any_working_directory(tiny_capture, tmp_path, monkeypatch, degree):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_capture, "photos")
    options = ["--data", "photos", "--max-num-iterations", 2, "--pipeline.model.sh-degree", degree]
    run = train(tmp_path.relative_to(tmp_path), *options).absolute()
    monkeypatch.chdir(tiny_capture.parent)
    ns("exporter", "gaussian-splat", "--load-config", run / "config.yml", "--output-dir", tmp_path)
    exported = read_ply(tmp_path / "splat.ply").gaussians
    torch.testing.assert_close(exported.tensors(), load_splat(run).gaussians.tensors())


def test_queries_run_on_the_pipelines_device_and_not_on_the_default_one(splat_run, monkeypatch):
    pipeline = eval_setup(splat_run / "config.yml")[1]
    monkeypatch.setattr(compute, "default_device", lambda: torch.device("meta"))
    assert pipeline.model.queries.source.scene().gaussians.device == pipeline.device


def test_masked_pixels_do_not_count_towards_psnr(pipeline):
    outputs = {"rgb": torch.full((20, 20, 3), 0.5), "background": torch.zeros(3)}
    photo, mask = torch.full((20, 20, 3), 0.6), torch.ones(20, 20, 1, dtype=torch.bool)
    photo[:10], mask[:10] = 0, False
    metrics, _ = pipeline.model.get_image_metrics_and_images(outputs, {"image": photo, "mask": mask})
    assert metrics["psnr"] == pytest.approx(20, abs=1e-3)


@pytest.mark.parametrize("case", ["tiny window", "empty crop", "facing away"])
def test_every_output_renders_when_there_is_little_to_see(pipeline, case):
    camera = pipeline.datamanager.train_dataset.cameras[:1]
    crop = OrientedBox(torch.eye(3), torch.full((3,), 99.0), torch.ones(3)) if case == "empty crop" else None
    if case == "tiny window":
        camera.rescale_output_resolution(1 / 64)
    if case == "facing away":
        camera.camera_to_worlds = torch.eye(4)[None, :3] - torch.tensor([0, 0, 0, 99.0])
    outputs = pipeline.model.get_outputs_for_camera(camera, crop)
    assert {"rgb", "depth", "accumulation", "sensitivity"} <= set(outputs)
    for image in [*outputs.values(), pipeline.model.get_rgba_image(outputs)]:
        assert image.shape[:2] == (int(camera.height), int(camera.width)) and image.isfinite().all()
    assert outputs["accumulation"].any() == (case == "tiny window")


def test_registering_the_methods_loads_no_heavy_package():
    script = """
import sys
import nerfstudio.configs.method_configs as registry
print(*registry.all_methods, *sys.modules)
"""
    loaded = set(check_output([sys.executable, "-c", script], text=True).split())
    assert {"perceptual-laga", "perceptual-splatfacto"} <= loaded
    assert not loaded & {"numba", "transformers", "open_clip", "segment_anything", "sklearn", "perceptual_laga.scene"}


def test_a_local_model_is_found_from_any_working_directory_and_a_hub_name_stays(tmp_path):
    (tmp_path / "models" / "sam").mkdir(parents=True)
    pipeline = LanguagePipelineConfig(language=LanguageSettings(segmenter="models/sam"))
    config = RunConfig(method_name="perceptual-laga", data=Path("photos"), pipeline=pipeline, started_in=tmp_path)
    language = yaml.load(yaml.dump(config), yaml.Loader).pipeline.language
    assert (language.segmenter, language.encoder) == (str(tmp_path / "models" / "sam"), LanguageSettings().encoder)
