import copy
import json
import shutil
from dataclasses import replace

import pytest
import torch
from gsplat.cuda._torch_impl import _quat_scale_to_covar_preci
from PIL import Image

from perceptual_laga import compute
from perceptual_laga.perceptual.reinitialization import lift_points, peak_depths
from perceptual_laga.perceptual.seeding import seed_parameters
from perceptual_laga.perceptual.settings import ReconstructionSettings
from perceptual_laga.perceptual.strategy import declined_opacity
from perceptual_laga.perceptual.training import Reconstruction
from perceptual_laga.plugin.data import read_capture
from perceptual_laga.splat.gaussians import Gaussians
from tests.compute.reference import random_scene

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
NO_GRADIENT_RULE = {"densify_grad_thresh": 1e9, "depth_reinitialization": False}


@pytest.fixture(scope="module")
def capture(tiny_capture):
    return read_capture(tiny_capture, 1024)


def start(capture, steps, device="cpu", seed=0, **options):
    settings = ReconstructionSettings(**{"max_gaussians": 8000} | options)
    params = seed_parameters(capture, settings, torch.device(device), seed)
    return Reconstruction(params, capture.photos.training(), settings, steps, seed)


def advance(run, until=None):
    """The number of Gaussians after each step."""
    counts = []
    while run.steps_done < (until or run.plan.steps):
        run.step()
        counts.append(len(run.params["means"]))
    return counts


def psnr(run, index=0):
    image = compute.render(Gaussians.of(run.params), run.photos.views[index].camera).image.cpu()
    return -10 * (image - run.photos.load(index).rgb / 255).square().mean().log10().item()


def thinned(capture, count):
    return replace(capture, points=capture.points[:count], colors=capture.colors[:count])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("paper", [False, True])
def test_training_fits_the_photos_within_the_budget(capture, device, paper):
    papers = {"use_absgrad": False, "split_along_axis": False, "haste": 0, "pixel_weighted_gradient": True}
    run = start(thinned(capture, 1500), 300, device, max_gaussians=3000, **papers if paper else {})
    before, counts = psnr(run), advance(run)
    assert 1500 < max(counts) <= 3000
    assert psnr(run) > before + 5


def test_the_budget_holds_from_the_start(capture):
    assert max(advance(start(capture, 30, max_gaussians=200))) == 200


@pytest.mark.parametrize("seeds", ["none", "two", "black", "out of view"])
def test_poor_seed_points_still_give_a_picture(capture, seeds):
    poor = {
        "none": thinned(capture, 0),
        "two": thinned(capture, 2),
        "black": replace(capture, colors=torch.zeros_like(capture.colors)),
        "out of view": replace(capture, points=capture.points + torch.tensor([0, 0, 1e3])),
    }
    run = start(poor[seeds], 400)
    advance(run)
    assert psnr(run) > 20


def test_a_resumed_run_is_the_unbroken_one(capture):
    whole, first = start(capture, 60), start(capture, 60)
    advance(whole)
    advance(first, until=15)
    resumed = Reconstruction(copy.deepcopy(first.params), first.photos, first.settings, 60, 0)
    resumed.load_state_dict(copy.deepcopy(first.state_dict()))
    advance(resumed)
    assert all(torch.equal(whole.params[name], resumed.params[name]) for name in whole.params)


def test_gaussians_learn_the_sensitivity_of_what_they_show(capture):
    run = start(capture, 600, depth_reinitialization=False)
    advance(run, until=300)
    camera = run.photos.views[0].camera
    sensitive = run.maps.at(0, camera) > 0.5
    rendered = compute.render(
        Gaussians.of(run.params), camera, color=False, extra=run.params["sensitivities"].sigmoid()
    )
    assert rendered.image[0][sensitive].mean() > rendered.image[0][~sensitive].mean() + 0.2


@pytest.mark.parametrize(
    ("sensitivity", "off", "grows"),
    [
        (0.99, "medium_sensitivity_weight", True),
        (0.99, "high_sensitivity_weight", False),
        (0.6, "high_sensitivity_weight", True),
        (0.6, "medium_sensitivity_weight", False),
        (0.1, "medium_sensitivity_weight", False),
    ],
)
def test_each_sensitivity_rule_densifies_its_own_class(capture, sensitivity, off, grows):
    run = start(thinned(capture, 300), 60, sensitivity_lambda=0, **NO_GRADIENT_RULE, **{off: float("inf")})
    run.params["sensitivities"].data.fill_(torch.tensor(sensitivity).logit())
    assert (max(advance(run, until=12)) > 300) == grows


def test_two_clones_are_together_more_transparent_than_their_original():
    alpha = torch.linspace(0.05, 0.95, 10)
    torch.testing.assert_close(1 - (1 - declined_opacity(alpha, 1.2)) ** 2, alpha**1.2)


@pytest.mark.parametrize(("seeds", "sensitivity", "sparse"), [(999, 0.6, True), (999, 0.99, False), (300, 0.99, True)])
def test_only_sparse_seeds_are_replaced_by_lifted_points(capture, seeds, sensitivity, sparse):
    run = start(thinned(capture, seeds), 400, sensitivity_lambda=0, densify_grad_thresh=1e9, sparse_seeds_pixels=12)
    run.params["sensitivities"].data.fill_(torch.tensor(sensitivity).logit())
    count = advance(run, until=run.plan.lift_at[0])[-1]
    assert run.state.sparse_seeds == sparse
    assert (count > 3900) == sparse


def test_lifted_points_lie_on_the_surfaces(capture):
    run = start(capture, 100)
    advance(run)
    points, _ = lift_points(Gaussians.of(run.params).map(torch.Tensor.detach), run.photos, 500, torch.Generator())
    assert torch.cdist(points, capture.points).amin(dim=1).median() < 0.05 * run.state.extent


def test_a_gaussian_is_densest_along_a_ray_at_its_peak_depth():
    gaussians, camera = random_scene(0, 20)
    rays = gaussians.means + 0.05 - camera.position
    peaks = peak_depths(gaussians, camera.position, rays)
    _, precisions = _quat_scale_to_covar_preci(gaussians.quats, gaussians.scales.exp(), compute_covar=False)
    offsets = [camera.position + (peaks + shift)[:, None] * rays - gaussians.means for shift in (-0.01, 0, 0.01)]
    distances = torch.stack([torch.einsum("ni,nij,nj->n", offset, precisions, offset) for offset in offsets])
    assert (distances.argmin(dim=0) == 1).all()


def test_clones_take_the_declined_opacity(capture):
    options = {"initial_scale": 0.01, "densify_grad_thresh": 1e-12, "sensitivity_lambda": 0}
    runs = [start(thinned(capture, 300), 60, opacity_decline=on, **options) for on in (False, True)]
    for run in runs:
        advance(run, until=run.plan.refine_from)
    plain, declined = (run.params["opacities"].sigmoid() for run in runs)
    changed = plain != declined
    assert changed.sum() == 2 * (len(plain) - 300) > 0
    torch.testing.assert_close(declined[changed], declined_opacity(plain[changed], 1.2))


@pytest.mark.parametrize("hidden_by", ["mask", "alpha"])
def test_hidden_pixels_leave_no_trace(tiny_capture, tmp_path, hidden_by):
    folder = shutil.copytree(tiny_capture, tmp_path / "capture")
    listing, shown = json.loads((folder / "transforms.json").read_text()), Image.new("L", (96, 72), 255)
    shown.paste(0, (0, 0, 30, 20))
    shown.save(folder / "mask.png")
    for frame in listing["frames"]:
        photo = Image.open(folder / frame["file_path"]).convert("RGB")
        photo.paste("magenta", (0, 0, 30, 20))
        if hidden_by == "alpha":
            photo.putalpha(shown)
        else:
            frame["mask_path"] = "mask.png"
        photo.save(folder / frame["file_path"], "PNG")
    (folder / "transforms.json").write_text(json.dumps(listing))
    run = start(read_capture(folder, 1024), 150)
    advance(run)
    corner = compute.render(Gaussians.of(run.params), run.photos.views[0].camera)
    red, green, blue = corner.image[:, :15, :25]
    assert (red.minimum(blue) - green).max() < 0.25
    if hidden_by == "alpha":  # A mask leaves the corner open, where alpha says that it is empty.
        assert corner.alpha[:15, :25].mean() < 0.6 < corner.alpha[30:].mean()


def test_a_budget_that_is_wanted_is_spent_to_the_last_gaussian(capture):
    counts = advance(start(thinned(capture, 500), 300, max_gaussians=1234, densify_grad_thresh=1e-9))
    assert max(counts) == counts[-1] == 1234


def test_scarce_room_goes_to_the_steepest_gradient_over_the_most_views(capture):
    run = start(thinned(capture, 300), 60, max_gaussians=301, stop_split_at=4, sensitivity_lambda=0, haste=0)
    advance(run, until=3)
    seen = run.state.statistics
    seen.views[[7, 8, 9]] = torch.tensor([1e4, 1e6, 1e6])
    seen.gradient[[7, 8, 9]] = torch.tensor([1e4 * 200, 1e6 * 100, 1e6 * 50])
    run.params["sensitivities"].data[8] = -9
    assert advance(run, until=4) == [301]
    assert (run.params["sensitivities"] == -9).sum() == 2


def test_a_gradient_that_is_not_finite_is_contained_and_counted(capture, monkeypatch):
    run, image_loss = start(capture, 40), compute.image_loss
    advance(run, until=5)
    run.params["quats"].data[0], run.params["means"].data[1] = 0, run.photos.views[0].camera.position
    assert run.contained == 0
    with monkeypatch.context() as patch:
        patch.setattr(compute, "image_loss", lambda *both: (image_loss(*both)[0], image_loss(*both)[1] * torch.nan))
        run.step()
    counted = run.contained
    resumed = Reconstruction(run.params, run.photos, run.settings, 40, 0)
    resumed.load_state_dict(run.state_dict())
    advance(resumed)
    assert resumed.contained == counted > 0
    assert all(tensor.isfinite().all() for tensor in resumed.params.values())


@pytest.mark.parametrize("clear", [True, False])
def test_no_gaussian_stays_large_enough_to_veil_a_camera(capture, clear):
    run = start(capture, 60, stop_split_at=0, keep_clear_of_cameras=clear)
    camera = run.photos.views[0].camera
    run.params["means"].data[0], run.params["scales"].data[0] = camera.position + torch.tensor([0, 0, 0.5]), 0
    advance(run, until=2)
    assert (run.params["scales"][0].exp().max() < 0.1) == clear


@pytest.mark.parametrize(
    ("name", "one", "other"),
    [
        ("enhance_sensitivity", True, False),
        ("edge_threshold", 0.05, 0.5),
        ("block_share", 0.3, 0.9),
        ("high_sensitivity", 0.9, 0.5),
        ("low_sensitivity", 0.3, 0.89),
        ("high_sensitivity_every", 2, 1000),
        ("medium_sensitivity_every", 2, 1000),
        ("busy_scene_share", 0, 1),
        ("decline_exponent", 1.2, 2),
    ],
)
def test_each_of_the_papers_constants_has_its_effect(capture, name, one, other):
    options = {"high_sensitivity_weight": 1e-3, "medium_sensitivity_weight": 1e-3, "busy_scene_share": 1}

    def means(value):
        run = start(thinned(capture, 300), 60, initial_scale=0.01, **NO_GRADIENT_RULE | options | {name: value})
        run.params["sensitivities"].data[:, 0] = torch.linspace(-6, 6, 300)
        advance(run, until=8)
        return run.params["means"].tolist()

    assert means(one) == means(one) != means(other)
