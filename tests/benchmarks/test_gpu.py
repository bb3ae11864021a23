"""The GPU command, rehearsed on the CPU."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from transformers import Sam2Config, Sam2HieraDetConfig, Sam2Model, SiglipConfig, SiglipModel

from benchmarks.gpu import kernels, stock
from benchmarks.gpu.__main__ import pack
from benchmarks.gpu.kit import Kit
from benchmarks.gpu.language import Patches
from benchmarks.harness import Scorer
from perceptual_laga import compute
from perceptual_laga.evaluation.lpips import Lpips
from perceptual_laga.plugin.data import read_capture
from perceptual_laga.splat.gaussians import Gaussians
from tests.compute.reference import random_scene
from tests.test_packaging import FOR_DEVELOPERS, NEEDED

ROOT = Path(__file__).parents[2]
CPU = torch.device("cpu")
WITHOUT = """
import runpy, sys
sys.modules.update(dict.fromkeys(sys.argv.pop(1).split()))
runpy.run_module("benchmarks.gpu", run_name="__main__")
"""


@pytest.fixture(scope="module")
def kit(tiny_capture, tmp_path_factory):
    """With narrow models of the default architectures."""
    folder = tmp_path_factory.mktemp("gpu")
    tower = {"hidden_size": 24, "intermediate_size": 24, "num_hidden_layers": 1}
    SiglipModel(SiglipConfig(text_config=tower, vision_config=tower)).save_pretrained(folder / "siglip")
    widths = [8, 16, 32, 64]
    backbone = Sam2HieraDetConfig(hidden_size=8, embed_dim_per_stage=widths, global_attention_blocks=[])
    vision = {"backbone_config": backbone, "backbone_channel_list": widths[::-1]}
    Sam2Model(Sam2Config(vision_config=vision)).save_pretrained(folder / "sam")
    pack(folder / "kit", tiny_capture, lpips=True, segmenter=str(folder / "sam"), encoder=str(folder / "siglip"))
    return Kit(folder / "kit")


def absent_modules():
    """Those of our dependencies that the manual does not ask the GPU machine to have."""
    needs = (ROOT / "docs" / "gpu.md").read_text(encoding="utf-8").split("## What the machine needs")[1].split("##")[0]
    present = set(map(canonicalize_name, re.findall(r"`([\w-]+)`", needs)))
    declared = {canonicalize_name(Requirement(line).name) for line in NEEDED + FOR_DEVELOPERS}
    absent = declared - present
    assert {"nerfstudio", "open3d", "tyro"} <= absent
    return [name for name, owners in packages_distributions().items() if set(map(canonicalize_name, owners)) <= absent]


def test_it_runs_offline_with_only_the_packages_that_the_manual_lists(kit, tmp_path):
    command = [sys.executable, "-c", WITHOUT, " ".join(absent_modules()), "run", kit.folder, "--device", "cpu"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    done = subprocess.run(command, cwd=ROOT, env=offline, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for line in (
        r"CUDA tests +\d+ (passed|skipped)",
        r"Densification, resets and a resume .* dB",
        r"Depth reinitialisation .* dB",
        r"8,000 Gaussians at 128 pixels",
        r"splatfacto, 4 steps .* LPIPS 0\.\d",
        r"Ours, 1 steps .* LPIPS 0\.\d",
        r"Time to splatfacto's LPIPS.*(met|MISSED)",
        r"Peak GPU memory .* not measured \(target: at most 8 GB\)",
        r"Language stage, random weights .* [1-9]\d* objects",
        r"Language stage, no networks .* [1-9]\d* objects",
        r"Language stage less its models .* \(target: at most 15 s\)",
    ):
        assert re.search(rf"^\* {line}", done.stdout, re.MULTILINE), (line, done.stdout)


def test_the_packed_scene_is_the_capture(kit, tiny_capture):
    packed, capture = kit.capture(), read_capture(tiny_capture, 1600)
    assert torch.equal(packed.points, capture.points)
    for index, (ours, theirs) in enumerate(zip(packed.photos.views, capture.photos.views, strict=True)):
        assert ours.held_out == theirs.held_out
        torch.testing.assert_close(ours.camera.project(capture.points), theirs.camera.project(capture.points))
        assert (packed.photos.load(index).rgb.float() - capture.photos.load(index).rgb).abs().mean() < 8


def test_lpips_is_that_of_the_real_weights_or_none(kit, tmp_path):
    photos, gaussians = kit.capture().photos, random_scene(0)[0]
    image = compute.render(gaussians, photos.held_out().views[0].camera).image.clamp(0, 1)
    expected = Lpips(CPU)(image, photos.held_out().load(0).rgb / 255)
    assert Scorer(photos, CPU, kit.lpips(CPU)).score(gaussians).lpips == pytest.approx(expected, abs=1e-3)
    assert Scorer(photos, CPU, Kit(tmp_path).lpips(CPU)).score(gaussians).lpips is None


def test_stock_gsplat_learns_and_densifies(kit, monkeypatch):
    monkeypatch.setattr(stock, "STRATEGY", replace(stock.STRATEGY, refine_start_iter=0, refine_every=5))
    capture = kit.capture()
    capture = replace(capture, points=capture.points[::40], colors=capture.colors[::40])
    scorer, run = Scorer(capture.photos, CPU, None), stock.Splatfacto(capture, CPU, seed=0)
    scores = []
    with kernels.standing_in():
        for _ in range(16):
            run.step()
            scores.append(scorer.score(Gaussians.of(run.params)))
    assert scores[14].psnr > scores[0].psnr + 1
    assert scores[15].gaussians > scores[14].gaussians


def test_patches_answer_points_and_boxes():
    photo = torch.zeros(3, 256, 256, dtype=torch.uint8)
    photo[0, 64:128, 128:224] = 255
    patches, red = Patches(photo, CPU), photo[0] > 0
    for masks in (patches.points(torch.tensor([[0.7, 0.4]])), patches.boxes(torch.tensor([[0.48, 0.23, 0.9, 0.52]]))):
        assert masks.shape == (1, 3, 256, 256)
        assert ((masks & red).sum(dim=(2, 3)) / (masks | red).sum(dim=(2, 3))).min() > 0.8
