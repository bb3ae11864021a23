"""The renderer in plain float64 torch, every Gaussian against every pixel, on gsplat's own torch projection and SH."""

from types import SimpleNamespace

import torch
from gsplat.cuda._torch_impl import _fully_fused_projection, _quat_scale_to_covar_preci, _spherical_harmonics

from perceptual_laga.splat.camera import Camera
from perceptual_laga.splat.gaussians import Gaussians


def random_scene(seed, count=150, width=75, height=50, degree=3):
    """Gaussians of all sizes and opacities, some of them off the image or behind the camera."""
    generator = torch.Generator().manual_seed(seed)

    def normal(*shape):
        return torch.randn(*shape, generator=generator)

    pose = torch.eye(4)
    turn = 0.3 * normal(3, 3)
    pose[:3, :3], pose[:3, 3] = torch.matrix_exp(turn - turn.T), torch.tensor([0.1, -0.2, 3.0])
    camera = Camera(pose, 0.9 * width, 0.8 * width, 0.45 * width, 0.55 * height, width, height)
    rest = 0.2 * normal(count, (degree + 1) ** 2 - 1, 3)
    scales = -2.3 + 0.6 * normal(count, 3) + 0.5 * normal(count, 1)
    means = 1.2 * normal(count, 3)
    return Gaussians(means, scales, normal(count, 4), 3 * normal(count, 1), normal(count, 3), rest), camera


def project(means, quats, scales, camera):
    """Centres, depths and inverse covariances."""
    covariances, _ = _quat_scale_to_covar_preci(quats.double(), scales.double(), compute_preci=False)
    pose, intrinsics = camera.world_to_camera.double()[None], camera.intrinsics.double()[None]
    projected = _fully_fused_projection(means.double(), covariances, pose, intrinsics, camera.width, camera.height)
    return [field[0] for field in projected[1:4]]


def radii(conics):
    return 3 * torch.linalg.eigvalsh(conics[..., [0, 1, 1, 2]].unflatten(-1, (2, 2)))[..., 0].rsqrt()


def alphas_of(centres, conics, opacities, width, height):
    """Each pixel's offset from each Gaussian, and its alpha there."""
    rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    offsets = torch.stack([columns, rows], dim=-1)[:, :, None] + 0.5 - centres
    dx, dy = offsets.unbind(-1)
    power = -0.5 * (conics[:, 0] * dx**2 + conics[:, 2] * dy**2) - conics[:, 1] * dx * dy
    alphas = (opacities * power.clamp_max(0).exp()).clamp_max(0.999)
    return offsets, torch.where(alphas > 1 / 255, alphas, 0)


def weights_of(alphas, light=1.0):
    """For alphas from near to far."""
    after = light * (1 - alphas).cumprod(dim=-1)
    return torch.where(after > 1e-4, alphas * after / (1 - alphas), 0)


def render(gaussians, camera, *, extra=None, depth=False, sh_degree=None, background=()):
    g = gaussians.map(torch.Tensor.double)
    centres, depths, conics = project(g.means, g.quats, g.scales.exp(), camera)
    features = torch.cat([g.features_dc[:, None], g.features_rest], dim=1)
    degree = g.sh_degree if sh_degree is None else sh_degree
    values = [(0.5 + _spherical_harmonics(degree, g.means - camera.position, features)).clamp_min(0)]
    values += ([] if extra is None else [extra.double()]) + ([depths[:, None]] if depth else [])

    opacities, order = g.opacities[:, 0].sigmoid() * (depths > 0.01), depths.argsort()
    offsets, alphas = alphas_of(centres, conics, opacities, camera.width, camera.height)
    if offsets.requires_grad:
        offsets.retain_grad()
    weights = weights_of(alphas[..., order])[..., order.argsort()]

    image, alpha = (weights @ torch.cat(values, dim=1)).permute(2, 0, 1), weights.sum(dim=-1)
    behind = torch.tensor([*background] + [0.0] * (len(image) - len(background)))
    return SimpleNamespace(
        image=image + behind[:, None, None] * (1 - alpha), alpha=alpha, weights=weights, offsets=offsets
    )
