"""The CUDA back end and gsplat's own Python, run on a CPU with gsplat's kernels replaced by plain torch.

This finds mistakes in our glue without a GPU. It says nothing of the kernels themselves.
"""

import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.gpu import kernels
from perceptual_laga import compute
from perceptual_laga.compute import cuda, interface
from perceptual_laga.errors import InputError
from tests.compute import reference, test_loss_and_adam, test_render
from tests.compute.test_render import error, leaves

# Those tests hold the name "cpu" to the CPU back end's tolerances.
DEVICE, TOLERANCE = torch.device("cpu"), 3e-2


@pytest.fixture(autouse=True)
def cuda_back_end(monkeypatch):
    monkeypatch.setattr(interface, "_backend", lambda device: cuda)
    with kernels.standing_in():
        yield


@pytest.mark.parametrize(
    ("width", "height", "degree", "channels", "depth"),
    [(40, 23, 3, 1, False), (17, 33, 0, 0, True), (30, 20, 1, 3, False), (20, 20, 2, 70, True), (1, 1, 3, 2, True)],
)
def test_values_and_gradients_match_the_reference(width, height, degree, channels, depth):
    check = test_render.test_values_and_gradients_match_the_reference.hypothesis.inner_test
    check(DEVICE, TOLERANCE, 0, width, height, degree, channels, depth)


def test_it_passes_the_other_tests_that_a_gpu_runs():
    test_render.test_footprints_hold_gradients_absolute_gradients_and_summed_weights(DEVICE, TOLERANCE)
    test_render.test_heaviest_gaussians_are_each_pixels_largest_weights(DEVICE, TOLERANCE)
    test_render.test_no_gaussians_leave_the_background(DEVICE)
    test_loss_and_adam.test_adam_follows_torchs(DEVICE, (20, 15, 3))
    test_loss_and_adam.test_adam_ignores_gradients_that_are_not_finite(DEVICE)


@pytest.mark.parametrize("k", [1, 8])
def test_the_heaviest_are_found_deep_in_long_lists(k):
    gaussians, camera = reference.random_scene(5, 1500, 20, 12)
    gaussians.opacities.sub_(4)
    heaviest, weights = compute.heaviest(gaussians, camera, k), reference.render(gaussians, camera).weights
    ranks = camera.project(gaussians.means)[1].argsort().argsort()
    assert ranks[heaviest.ids].max() > 3 * 64
    assert error(heaviest.weights, weights.topk(k).values) < 1e-2
    assert error(heaviest.weights, weights.gather(2, heaviest.ids) * (heaviest.weights > 0)) < 1e-2


def train(gaussians, camera):
    """A step's calls, with colour and sensitivity. Returns the gradients."""
    extra = torch.ones_like(gaussians.opacities).requires_grad_()
    rendering = compute.render(gaussians, camera, extra=extra, background=extra.new_ones(3))
    target = torch.zeros_like(rendering.image)
    _, by_image = compute.image_loss(rendering.image, target, compute.LossWeights(0.7, 0.2, 0.1))
    gradients = torch.autograd.grad(rendering.image, [*gaussians.tensors().values(), extra], by_image)
    return [*gradients, *vars(rendering.footprints()).values()]


def test_rows_that_gsplat_leaves_unwritten_reach_no_gradient():
    gaussians, camera = reference.random_scene(1, 100, 20, 20)
    gaussians.means[0] = camera.position
    assert all(tensor.isfinite().all() for tensor in train(leaves(gaussians), camera))


def test_a_step_blends_once_unpadded_reads_nothing_back_and_mixes_no_devices():
    """Meta tensors have no values to read, and cannot be combined with the CPU's."""
    gaussians, camera = reference.random_scene(1, 100, 20, 20)
    inputs, channels = leaves(gaussians, "meta"), []

    def new(*shape, dtype=torch.float32):
        return torch.empty(shape, dtype=dtype, device="meta")

    def blend(*given):
        channels.append(given[2].shape[2])
        return new(1, 20, 20, channels[-1]), new(1, 20, 20, 1), new(1, 20, 20, dtype=torch.int)

    projected = new(1, 100, dtype=torch.int), new(1, 100, 2), new(1, 100), new(1, 100, 3), None
    with kernels.standing_in(
        fully_fused_projection_fwd=lambda *_: projected,
        fully_fused_projection_bwd=lambda *_: (new(100, 3), None, new(100, 4), new(100, 3), None),
        isect_tiles=lambda *_: (None, new(7, dtype=torch.long), new(7, dtype=torch.int)),
        rasterize_to_pixels_fwd=blend,
        rasterize_to_pixels_bwd=lambda *given: [torch.empty_like(field) for field in (given[0], *given[:4])],
        isect_offset_encode=lambda *_: new(1, 2, 2, dtype=torch.int),
    ):
        assert all(tensor.is_meta for tensor in train(inputs, camera))
    assert channels == [5]


def test_adam_hands_its_kernel_gradients_laid_out_as_their_parameters():
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            if operation.overloadpacket is torch.ops.aten._fused_adam_:
                strides.append([tensors[0].stride() for tensors in arguments[:4]])
            return operation(*arguments, **options or {})

    parameter, strides = torch.zeros(5, 15, 3, requires_grad=True), []
    parameter.grad = torch.ones(5, 16, 3)[:, 1:]
    with Watch():
        cuda.Adam([parameter], lr=0.1).step()
    assert strides == [[parameter.stride()] * 4]


def test_a_missing_compiler_is_refused_with_the_remedy(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setenv("MAX_JOBS", "1")
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    monkeypatch.setattr(sys.modules["gsplat.cuda._backend"], "_C", None)
    with pytest.raises(InputError, match="nvcc"):
        cuda.require.__wrapped__()
