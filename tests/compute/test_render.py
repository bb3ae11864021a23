import os
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from perceptual_laga import compute
from tests.compute import reference
from tests.compute.reference import random_scene

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
# gsplat cuts Gaussians off at the tiles beyond three standard deviations, where alpha may still be 0.011.
DEVICES = [pytest.param("cpu", 2e-3), pytest.param("cuda", 3e-2, marks=needs_gpu)]


def error(actual, expected):
    """Relative, in the norm, since a pixel on either side of a threshold may differ by 1/255."""
    actual, expected = actual.to_dense().cpu().double(), expected.to_dense().cpu().double()
    return ((actual - expected).norm() / expected.norm().clamp_min(1e-9)).item()


def leaves(gaussians, device="cpu"):
    return gaussians.map(lambda tensor: tensor.to(device, copy=True).requires_grad_())


@pytest.mark.parametrize(("device", "tolerance"), DEVICES)
@given(st.integers(0, 999), st.integers(1, 70), st.integers(1, 70), st.integers(0, 3), st.integers(0, 7), st.booleans())
def test_values_and_gradients_match_the_reference(device, tolerance, seed, width, height, degree, channels, depth):
    gaussians, camera = random_scene(seed, 70, width, height)
    generator = torch.Generator().manual_seed(seed)
    extra, background = torch.randn(70, channels, generator=generator), torch.tensor([0.2, 0.5, 0.9])
    by_image = torch.randn(3 + channels + depth, height, width, generator=generator)
    by_alpha = torch.randn(height, width, generator=generator)
    results = []
    for render, where in ((compute.render, device), (reference.render, "cpu")):
        inputs, values = leaves(gaussians, where), extra.to(where, copy=True).requires_grad_()
        out = render(inputs, camera, extra=values, depth=depth, sh_degree=degree, background=background)
        ((out.image.cpu() * by_image).sum() + (out.alpha.cpu() * by_alpha).sum()).backward()
        tensors = inputs.tensors() | {"extra": values}
        gradients = {name: torch.zeros_like(t) if t.grad is None else t.grad for name, t in tensors.items()}
        results.append(gradients | {"image": out.image, "alpha": out.alpha})
    for name, expected in results[1].items():
        assert error(results[0][name], expected) < tolerance * (1 if name in ("image", "alpha") else 5), name


@pytest.mark.parametrize(("device", "tolerance"), DEVICES)
def test_footprints_hold_gradients_absolute_gradients_and_summed_weights(device, tolerance):
    gaussians, camera = random_scene(1)
    by_image = torch.randn(3, camera.height, camera.width, generator=torch.Generator().manual_seed(0))
    rendering, expected = compute.render(leaves(gaussians, device), camera), reference.render(leaves(gaussians), camera)
    rendering.image.backward(by_image.to(device))
    expected.image.backward(by_image.double())
    footprints, weights = rendering.footprints(), expected.weights.sum(dim=(0, 1))
    seen = footprints.radius.cpu() > 0
    assert seen[weights > 0.1].all() and not seen.all()
    assert error(footprints.gradient, -expected.offsets.grad.sum(dim=(0, 1))) < tolerance
    assert error(footprints.absolute_gradient, expected.offsets.grad.abs().sum(dim=(0, 1))) < tolerance
    assert error(footprints.weight, weights) < tolerance
    conics = reference.project(gaussians.means, gaussians.quats, gaussians.scales.exp(), camera)[2]
    radii = reference.radii(conics)
    assert (footprints.radius.cpu() - radii)[seen].abs().max() < (0.01 if device == "cpu" else 1.01)  # gsplat rounds up
    assert error(compute.summed_weights(leaves(gaussians, device), camera), weights) < tolerance


@pytest.mark.parametrize(("device", "tolerance"), DEVICES)
def test_heaviest_gaussians_are_each_pixels_largest_weights(device, tolerance):
    gaussians, camera = random_scene(2, 600)
    heaviest, weights = (
        compute.heaviest(leaves(gaussians, device), camera, 3),
        reference.render(gaussians, camera).weights,
    )
    assert error(heaviest.weights, weights.topk(3).values) < tolerance
    assert error(heaviest.weights, weights.gather(2, heaviest.ids.cpu()) * (heaviest.weights.cpu() > 0)) < tolerance


@needs_gpu
def test_the_two_back_ends_agree_on_a_large_scene():
    gaussians, camera = random_scene(3, 20_000, 640, 480)
    gaussians.scales.sub_(1.5)
    cpu, cuda = leaves(gaussians), leaves(gaussians, "cuda")
    images = [compute.render(inputs, camera, depth=True).image for inputs in (cpu, cuda)]
    for image in images:
        image.square().sum().backward()
    assert error(*images) < 1e-2
    for name, tensor in cpu.tensors().items():
        assert error(tensor.grad, cuda.tensors()[name].grad) < 5e-2, name


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_no_gaussians_leave_the_background(device):
    gaussians, camera = random_scene(0, 0)
    gaussians = gaussians.map(lambda tensor: tensor.to(device))
    rendering = compute.render(gaussians, camera, background=torch.tensor([0.25, 0.5, 1.0]))
    assert rendering.image.mean(dim=(1, 2)).tolist() == [0.25, 0.5, 1.0]
    assert not rendering.alpha.any()
    assert not compute.heaviest(gaussians, camera, 2).weights.any()


def test_the_number_of_threads_changes_no_bit():
    gaussians, camera = random_scene(4, 3000, 130, 100)
    results, threads = [], torch.get_num_threads()
    for count in (1, 3):
        torch.set_num_threads(count)
        inputs = leaves(gaussians)
        image = compute.render(inputs, camera).image
        image.square().sum().backward()
        results.append([image, *(tensor.grad.to_dense() for tensor in inputs.tensors().values())])
    torch.set_num_threads(threads)
    assert all(torch.equal(*pair) for pair in zip(*results, strict=True))


@given(st.integers(0, 999), st.lists(st.floats(width=32), min_size=1, max_size=8))
def test_any_values_in_the_gaussians_give_a_finite_alpha_and_no_nan(seed, values):
    gaussians, camera = random_scene(seed)
    generator = torch.Generator().manual_seed(seed)
    for tensor in gaussians.tensors().values():
        for value in values:
            tensor.view(-1)[torch.randint(tensor.numel(), (3,), generator=generator)] = value
    gaussians.quats[0], gaussians.means[1] = 0, camera.position
    rendering = compute.render(leaves(gaussians), camera)
    rendering.alpha.sum().backward()
    assert not rendering.image.isnan().any()
    assert ((rendering.alpha >= 0) & (rendering.alpha <= 1)).all()
    assert compute.heaviest(gaussians, camera, 2).weights.sum(dim=2).le(rendering.alpha + 1e-5).all()


def test_a_second_process_finds_the_kernels_compiled():
    compute.render(*random_scene(0))
    script = "from perceptual_laga import compute; from tests.compute.reference import random_scene as scene;"
    log = subprocess.check_output(
        [sys.executable, "-c", script + "compute.render(*scene(0))"],
        env=os.environ | {"NUMBA_DEBUG_CACHE": "1"},
        text=True,
    )
    assert "data loaded" in log
    assert "data saved" not in log


def test_rendering_keeps_to_the_threads_that_were_asked_for():
    script = "from perceptual_laga import compute; from tests.compute.reference import random_scene as scene, torch;"
    script += "compute.render(*scene(0)); print(torch.get_num_threads())"
    asked = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "2"}
    assert subprocess.check_output([sys.executable, "-c", script], env=os.environ | asked, text=True) == "1\n"
