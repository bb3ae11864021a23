import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import structural_similarity

from perceptual_laga import compute
from perceptual_laga.compute import cuda

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


@given(st.integers(0, 999), st.sampled_from([3, 4]), st.integers(1, 220), st.integers(1, 50))
def test_the_fused_loss_matches_the_torch_one_that_gpus_run(seed, channels, height, width):
    image, target = torch.rand(2, channels, height, width, generator=torch.Generator().manual_seed(seed))
    weights = compute.LossWeights(0.7, 0.2, 0.1)
    loss, gradient = compute.image_loss(image, target, weights)
    expected, expected_gradient = cuda.image_loss(image.double(), target.double(), weights)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-4)
    torch.testing.assert_close(gradient.double(), expected_gradient, rtol=1e-3, atol=1e-4 / (height * width))


@pytest.mark.parametrize("device", DEVICES)
def test_ssim_is_scikit_images_with_zeros_around_the_picture(device):
    image, noise = torch.rand(2, 3, 30, 40, generator=torch.Generator().manual_seed(0))
    target = 0.7 * image + 0.3 * noise
    padded = [torch.nn.functional.pad(picture, (5, 5, 5, 5)).numpy() for picture in (image, target)]
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1, "channel_axis": 0}
    loss, _ = compute.image_loss(image.to(device), target.to(device), compute.LossWeights(0, 1, 0))
    assert 1 - loss.item() == pytest.approx(structural_similarity(*padded, **options), abs=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [(5000, 1), (37, 3), (20, 15, 3)])
def test_adam_follows_torchs(device, shape):
    start, *gradients = torch.randn(6, *shape, generator=torch.Generator().manual_seed(0)).to(device)
    ours, theirs = start.clone().requires_grad_(), start.clone().requires_grad_()
    optimizers = compute.adam([ours], 0.1, ours.device), torch.optim.Adam([theirs], 0.1, eps=1e-15)
    for gradient in gradients:
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs)


def test_adam_moves_only_the_rows_of_a_sparse_gradient():
    parameter = torch.zeros(9, 3, requires_grad=True)
    optimizer = compute.adam([parameter], 0.1, parameter.device)
    parameter.grad = torch.ones(9, 3)
    optimizer.step()
    rows = torch.tensor([0, 1, 1, 1, 0, 0, 1, 0, 1.0])[:, None].expand(9, 3)
    parameter.grad = rows.to_sparse(1)
    optimizer.step()
    torch.testing.assert_close(parameter, -0.1 - 0.1 * rows)


@pytest.mark.parametrize("device", DEVICES)
def test_adam_ignores_gradients_that_are_not_finite(device):
    parameter = torch.zeros(1, 3, device=device, requires_grad=True)
    parameter.grad = torch.tensor([[torch.nan, torch.inf, 1.0]], device=device)
    optimizer = compute.adam([parameter], 0.1, parameter.device)
    optimizer.step()
    assert parameter[0].tolist() == pytest.approx([0, 0, -0.1])
    parameter.grad = torch.ones_like(parameter)
    optimizer.step()
    assert optimizer.contained == 1
