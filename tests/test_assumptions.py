"""What we take for granted of other packages, where no other test would notice a change."""

import re
from dataclasses import replace
from pathlib import Path

import gsplat
import pytest
import torch
from huggingface_hub import errors
from huggingface_hub.utils import httpx
from nerfstudio.configs.method_configs import method_configs
from nerfstudio.models import splatfacto
from PIL import Image
from segment_anything import SamPredictor
from segment_anything.modeling import Sam
from skimage import data
from transformers import AutoImageProcessor

from benchmarks.gpu import kernels, stock
from perceptual_laga.compute import types
from perceptual_laga.language.models import load_segmenter
from perceptual_laga.language.settings import LanguageSettings
from perceptual_laga.plugin.cameras import from_nerfstudio, to_nerfstudio
from tests.compute.reference import random_scene

CSRC = Path(gsplat.__file__).parent / "cuda" / "csrc"


@pytest.mark.parametrize("direction", ["fwd", "bwd"])
def test_gsplat_compiles_the_channels_that_our_stand_ins_take(direction):
    source = (CSRC / f"rasterize_to_pixels_{direction}.cu").read_text(encoding="utf-8")
    assert tuple(map(int, re.findall(r"__GS__CALL_\((\d+)\)", source))) == kernels.COMPILED_CHANNELS


def test_gsplats_kernel_has_our_constants():
    source = (CSRC / "rasterize_to_pixels_fwd.cu").read_text(encoding="utf-8")
    most, least, light = (
        float(re.findall(pattern, source)[0])
        for pattern in (r"alpha = min\(([\d.]+)f", r"alpha < 1\.f / ([\d.]+)f", r"next_T <= ([\de-]+)")
    )
    assert (most, 1 / least, light) == (types.MAX_ALPHA, types.MIN_ALPHA, types.MIN_TRANSMITTANCE)


def test_the_gpu_benchmarks_baseline_has_splatfactos_settings(monkeypatch):
    monkeypatch.setattr("torchmetrics.image.lpip.LearnedPerceptualImagePatchSimilarity", lambda normalize: None)
    method = method_configs["splatfacto"]
    config, means = method.pipeline.model, method.optimizers["means"]["scheduler"]
    model = splatfacto.SplatfactoModel(replace(config, num_random=10), scene_box=None, num_train_data=7)
    assert model.strategy == replace(stock.STRATEGY, pause_refine_after_reset=107, verbose=True)
    assert {name: method.optimizers[name]["optimizer"].lr for name in model.gauss_params} == stock.RATES
    assert (
        method.max_num_iterations,
        means.max_steps,
        means.lr_final,
    ) == (stock.STEPS, stock.STEPS, stock.LAST_MEANS_RATE)
    ours = stock.SH_DEGREE_INTERVAL, stock.DOWNSCALES, stock.RESOLUTION_SCHEDULE, stock.SSIM_LAMBDA
    assert ours == (config.sh_degree_interval, config.num_downscales, config.resolution_schedule, config.ssim_lambda)


def test_nerfstudios_rays_pass_through_the_centres_of_our_pixels():
    camera = random_scene(0, 0, 6, 4)[1]
    theirs = to_nerfstudio([camera])
    rays = theirs.generate_rays(0)
    centres = torch.cartesian_prod(torch.arange(4), torch.arange(6)).flip(1) + 0.5
    for ours in (camera, from_nerfstudio(theirs)):
        pixels, depths = ours.project((rays.origins + rays.directions).flatten(0, 1))
        torch.testing.assert_close(pixels, centres, atol=1e-4, rtol=0)
        assert (depths > 0).all()


class Shown(Exception):
    """Carries what an image encoder was given."""


def show(canvas):
    raise Shown(canvas.float())


def our_canvas(name, photo):
    segmenter = load_segmenter(name, "cpu")
    segmenter._encode = show
    with pytest.raises(Shown) as shown:
        segmenter.look(torch.from_numpy(photo).permute(2, 0, 1))
    return shown.value.args[0]


def test_sam2_is_shown_what_its_processor_would_show_it():
    name, photo = LanguageSettings().segmenter, data.coffee()
    theirs = AutoImageProcessor.from_pretrained(name)(Image.fromarray(photo), return_tensors="pt").pixel_values
    assert (our_canvas(name, photo) - theirs).abs().mean() < 0.01


def test_sam_is_shown_what_its_predictor_would_show_it():
    encoder, photo = torch.nn.Module(), data.coffee()[:300]
    encoder.img_size, encoder.forward = 1024, show
    with pytest.raises(Shown) as shown:
        SamPredictor(Sam(encoder, None, None)).set_image(photo)
    assert (our_canvas("facebook/sam-vit-base", photo) - shown.value.args[0]).abs().mean() < 0.01


def test_siglips_processor_takes_pixels_to_between_minus_one_and_one():
    photo = data.astronaut()[:224, :224]
    theirs = AutoImageProcessor.from_pretrained(LanguageSettings().encoder)(photo, return_tensors="pt").pixel_values
    torch.testing.assert_close(theirs[0], torch.from_numpy(photo).permute(2, 0, 1) / 127.5 - 1)


def test_the_hubs_errors_are_of_the_kinds_that_we_catch():
    assert issubclass(errors.GatedRepoError, errors.RepositoryNotFoundError)
    for error in (errors.OfflineModeIsEnabled, errors.LocalEntryNotFoundError, errors.HfHubHTTPError):
        assert issubclass(error, OSError)
    assert issubclass(httpx.TimeoutException, httpx.HTTPError)
