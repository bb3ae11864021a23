"""The CUDA back end: gsplat's rasterizer, and torch for the loss and Adam."""

import os
from typing import Any

import gsplat
import psutil
import torch
from torch import Tensor
from torch.nn import functional

from perceptual_laga.compute.types import (
    BLUR,
    MAX_ALPHA,
    NEAR,
    PROBABILITY_FLOOR,
    SSIM_C1,
    SSIM_C2,
    SSIM_TAPS,
    Footprints,
    Heaviest,
    LossWeights,
    Rendering,
    ssim_window,
)
from perceptual_laga.errors import InputError
from perceptual_laga.splat.camera import Camera
from perceptual_laga.splat.gaussians import SH_C0, Gaussians

_BYTES_PER_BUILD_JOB = 5 * 2**30
_CPU_INSTEAD = "Or work on the CPU, by putting CUDA_VISIBLE_DEVICES= before the command."


def require() -> None:
    """Builds gsplat's kernels now, if need be, with no more jobs than memory can hold."""
    if not torch.cuda.is_available():
        raise InputError(f"torch finds no CUDA device. Check the driver and torch's build. {_CPU_INSTEAD}")
    jobs = min(psutil.virtual_memory().available // _BYTES_PER_BUILD_JOB, os.cpu_count() or 1)
    os.environ.setdefault("MAX_JOBS", str(max(1, jobs)))
    advice = f"Put the nvcc of CUDA {torch.version.cuda} on PATH, or install a built gsplat wheel. {_CPU_INSTEAD}"
    try:
        from gsplat.cuda._backend import _C
    except (ImportError, OSError, RuntimeError) as error:
        raise InputError(f"gsplat failed to build: {error}\n{advice}") from error
    if _C is None:
        raise InputError(f"gsplat needs a CUDA compiler and finds none. {advice}")


def _colors(gaussians: Gaussians, camera: Camera, degree: int) -> Tensor:
    if degree == 0:
        return (0.5 + SH_C0 * gaussians.features_dc).clamp_min(0)
    directions = gaussians.means - camera.position.to(gaussians.device)
    features = torch.cat([gaussians.features_dc[:, None], gaussians.features_rest], dim=1)
    return (0.5 + gsplat.spherical_harmonics(degree, directions, features)).clamp_min(0)


def _rasterize(
    gaussians: Gaussians, camera: Camera, values: Tensor, tile_size: int = 16
) -> tuple[Tensor, Tensor, dict[str, Any]]:
    return gsplat.rasterization(
        gaussians.means,
        gaussians.quats,
        gaussians.scales.exp(),
        gaussians.opacities[:, 0].sigmoid(),
        values,
        camera.world_to_camera.to(gaussians.device)[None],
        camera.intrinsics.to(gaussians.device)[None],
        camera.width,
        camera.height,
        near_plane=NEAR,
        eps2d=BLUR,
        packed=False,
        tile_size=tile_size,
        absgrad=values.requires_grad,
    )


class _DropProbe(torch.autograd.Function):
    """Drops the last channel and gives it a gradient of one.

    That channel blends zeros, so it adds nothing to any other gradient, and its own is each Gaussian's summed weight.
    """

    @staticmethod
    def forward(ctx: Any, image: Tensor) -> Tensor:
        return image[..., :-1].permute(2, 0, 1).contiguous()

    @staticmethod
    def backward(ctx: Any, by_image: Tensor) -> Tensor:
        return functional.pad(by_image.permute(1, 2, 0), (0, 1), value=1.0)


def render(
    gaussians: Gaussians, camera: Camera, sh_degree: int | None, extra: Tensor, depth: bool, background: Tensor
) -> Rendering:
    values = [extra] if sh_degree is None else [_colors(gaussians, camera, sh_degree), extra]
    if depth:
        values.append(camera.project(gaussians.means)[1][:, None])
    if not len(gaussians):
        alpha = extra.new_zeros(camera.height, camera.width)
        nothing = Footprints(extra.new_zeros(0, 2), extra.new_zeros(0, 2), alpha[0, :0], alpha[0, :0])
        return Rendering(background[:, None, None] + alpha, alpha, lambda: nothing)
    packed = torch.cat([*values, extra.new_zeros(len(gaussians), 1, requires_grad=torch.is_grad_enabled())], dim=1)
    blended, alphas, meta = _rasterize(gaussians, camera, packed)
    centres, alpha = meta["means2d"], alphas[0, ..., 0]
    gradients: dict[str, Tensor] = {}
    if packed.requires_grad:
        packed.register_hook(lambda gradient: gradients.update(weight=gradient[:, -1]))
    if centres.requires_grad:
        centres.register_hook(lambda gradient: gradients.update(centre=gradient[0]))

    def footprints() -> Footprints:
        return Footprints(gradients["centre"], centres.absgrad[0], gradients["weight"], meta["radii"][0].float())

    return Rendering(_DropProbe.apply(blended[0]) + background[:, None, None] * (1 - alpha), alpha, footprints)


def heaviest(gaussians: Gaussians, camera: Camera, k: int) -> Heaviest:
    """Walks the tiles' lists 64 Gaussians at a time, so that memory follows the pixels and not the scene's depth."""
    shape, device = (camera.height, camera.width), gaussians.device
    ids = torch.zeros(shape[0] * shape[1], k, dtype=torch.long, device=device)
    weights, light = torch.zeros(ids.shape, device=device), torch.ones(len(ids), device=device)
    if len(gaussians):
        _, alphas, meta = _rasterize(gaussians, camera, gaussians.opacities, tile_size=8)
        splats = meta["means2d"], meta["conics"], meta["opacities"]
        tiles = meta["tile_size"], meta["isect_offsets"], meta["flatten_ids"]
        starts = meta["isect_offsets"].flatten()
        longest = starts.diff(append=starts.new_tensor([len(meta["flatten_ids"])])).max()
        for batch in range(-(-int(longest) // meta["tile_size"] ** 2)):
            hit, pixel, _ = gsplat.rasterize_to_indices_in_range(
                batch, batch + 1, light.view(1, *shape), *splats, camera.width, camera.height, *tiles
            )
            if not len(hit):
                continue
            # Hits come by pixel and then from near to far, so each pixel's make one row.
            counts = pixel.bincount(minlength=len(ids))
            firsts = counts.cumsum(0) - counts
            alpha = weights.new_zeros(len(ids), int(counts.max()))
            alpha[pixel, torch.arange(len(hit), device=device) - firsts[pixel]] = _alpha(splats, hit, pixel, camera)
            passed = torch.cat([light[:, None], 1 - alpha], dim=1).cumprod(dim=1)
            weights, places = torch.cat([weights, alpha * passed[:, :-1]], dim=1).topk(k, dim=1)
            newcomers = hit[(firsts[:, None] + places - k).clamp(0, len(hit) - 1)]
            ids = torch.where(places < k, ids.gather(1, places.clamp_max(k - 1)), newcomers) * (weights > 0)
            # gsplat forgets between calls that a pixel has finished, unless no light is left in it.
            light = passed[:, -1] * (passed[:, -1] > 1.001 * (1 - alphas.flatten()))
    return Heaviest(ids.view(*shape, k), weights.view(*shape, k))


def _alpha(splats: tuple[Tensor, Tensor, Tensor], hit: Tensor, pixel: Tensor, camera: Camera) -> Tensor:
    centre, conic, opacity = (field[0, hit] for field in splats)
    dx, dy = pixel % camera.width + 0.5 - centre[:, 0], pixel // camera.width + 0.5 - centre[:, 1]
    power = -0.5 * (conic[:, 0] * dx * dx + conic[:, 2] * dy * dy) - conic[:, 1] * dx * dy
    return (opacity * power.exp()).clamp_max(MAX_ALPHA)


def _ssim(x: Tensor, y: Tensor) -> Tensor:
    maps = torch.cat([x, y, x * x + y * y, x * y])
    window = ssim_window().to(maps).expand(len(maps), 1, 1, SSIM_TAPS)
    for taps in (window, window.mT):
        maps = functional.conv2d(maps, taps, padding="same", groups=len(maps))
    mean_x, mean_y, squares, product = maps.chunk(4)
    both, either = mean_x * mean_y, mean_x * mean_x + mean_y * mean_y
    light = (2 * both + SSIM_C1) / (either + SSIM_C1)
    return (light * (2 * (product - both) + SSIM_C2) / (squares - either + SSIM_C2)).mean()


@torch.enable_grad()
def image_loss(image: Tensor, target: Tensor, weights: LossWeights) -> tuple[Tensor, Tensor]:
    image.requires_grad_()
    loss = weights.l1 * functional.l1_loss(image[:3], target[:3]) + weights.ssim * (1 - _ssim(image[:3], target[:3]))
    if len(image) > 3:
        yes, no = image[3] + PROBABILITY_FLOOR, 1 - image[3] + PROBABILITY_FLOOR
        loss = loss - weights.bce * torch.lerp(no.log(), yes.log(), target[3]).mean()
    return loss.detach(), torch.autograd.grad(loss, image)[0]


class Adam(torch.optim.Adam):
    """torch's fused Adam. Gradients that are not finite count as zero."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs, fused=True)

    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    # The fused kernel takes no slices, and the harmonics' gradients come as such.
                    parameter.grad = parameter.grad.contiguous().nan_to_num_(0, 0, 0)
        return super().step(closure)
