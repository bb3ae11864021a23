"""The CUDA back end: gsplat's kernels, and torch for the loss and Adam.

Rendering, the loss and Adam make the host wait for the device once: gsplat reads back how long its tiles' lists are.
"""

import os
import threading
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path
from typing import Any

import gsplat
import psutil
import torch
from filelock import FileLock
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional
from torch.utils.cpp_extension import get_default_build_root

from perceptual_laga.compute.transfer import upload
from perceptual_laga.compute.types import (
    BLUR,
    MAX_ALPHA,
    NEAR,
    PROBABILITY_FLOOR,
    SSIM_C1,
    SSIM_C2,
    Footprints,
    Heaviest,
    LossWeights,
    Rendering,
    ssim_window,
)
from perceptual_laga.errors import InputError
from perceptual_laga.splat.camera import Camera
from perceptual_laga.splat.gaussians import Gaussians

_BYTES_PER_BUILD_JOB = 5 * 2**30
_CPU_INSTEAD = "Or work on the CPU, by putting CUDA_VISIBLE_DEVICES= before the command."
_MOST_CHANNELS = 33
"""Of gsplat's kernels, the widest whose backward pass fits in every GPU's shared memory."""
_WALKING = threading.Lock()
"""Each walk holds over a gigabyte, and threads would only take turns on the GPU's one stream."""


@cache
def require() -> None:
    """Builds gsplat's kernels now, if need be, with no more jobs than memory can hold."""
    if not torch.cuda.is_available():
        raise InputError(f"torch finds no CUDA device. Check the driver and torch's build. {_CPU_INSTEAD}")
    jobs = min(psutil.virtual_memory().available // _BYTES_PER_BUILD_JOB, os.cpu_count() or 1)
    os.environ.setdefault("MAX_JOBS", str(max(1, jobs)))
    advice = f"Put the nvcc of CUDA {torch.version.cuda} on PATH, or install a built gsplat wheel. {_CPU_INSTEAD}"
    try:
        # gsplat deletes an unfinished build, even one that another process is making.
        with FileLock(Path(os.environ.get("TORCH_EXTENSIONS_DIR") or get_default_build_root(), "gsplat.lock")):
            from gsplat.cuda._backend import _C
    except (ImportError, OSError, RuntimeError) as error:
        raise InputError(f"gsplat failed to build: {error}\n{advice}") from error
    if _C is None:
        raise InputError(f"gsplat needs a CUDA compiler and finds none. {advice}")


@dataclass(frozen=True, eq=False)
class _Splats:
    """Gaussians on one image, sorted into tiles. Where the radius is 0, gsplat leaves the other rows unwritten."""

    camera: Camera
    origin: Float[Tensor, "3"]
    """The camera's position, on the device."""
    radii: Int[Tensor, "1 n"]
    centres: Float[Tensor, "1 n 2"]
    depths: Float[Tensor, "1 n"]
    conics: Float[Tensor, "1 n 3"]
    opacities: Float[Tensor, "1 n"]
    tile_size: int
    starts: Int[Tensor, "1 rows columns"]
    """Where each tile's list begins in `listed`."""
    listed: Int[Tensor, "pairs"]

    @classmethod
    def of(cls, gaussians: Gaussians, camera: Camera, tile_size: int) -> "_Splats":
        numbers = torch.cat([camera.world_to_camera.flatten(), camera.intrinsics.flatten(), camera.position])
        pose, intrinsics, origin = upload(numbers, gaussians.device).split([16, 9, 3])
        shapes = gaussians.means, None, gaussians.quats, gaussians.scales.exp()
        view = pose.view(1, 4, 4), intrinsics.view(1, 3, 3), camera.width, camera.height
        radii, centres, depths, conics, _ = gsplat.fully_fused_projection(*shapes, *view, eps2d=BLUR, near_plane=NEAR)
        opacities = gaussians.opacities.sigmoid().view(1, -1)
        grid = -(-camera.width // tile_size), -(-camera.height // tile_size)
        _, keys, listed = gsplat.isect_tiles(centres, radii, depths, tile_size, *grid)
        starts = gsplat.isect_offset_encode(keys, 1, *grid)
        return cls(camera, origin, radii, centres, depths, conics, opacities, tile_size, starts, listed)

    @property
    def _tiles(self) -> tuple[int, int, int, Tensor, Tensor]:
        return self.camera.width, self.camera.height, self.tile_size, self.starts, self.listed

    def blend(
        self, values: Float[Tensor, "n channels"], background: Float[Tensor, "channels"]
    ) -> tuple[Float[Tensor, "height width channels"], Float[Tensor, "height width"]]:
        if len(background) > _MOST_CHANNELS:
            parts = list(map(self.blend, values.split(_MOST_CHANNELS, dim=1), background.split(_MOST_CHANNELS)))
            return torch.cat([image for image, _ in parts], dim=2), parts[0][1]
        image, alpha = gsplat.rasterize_to_pixels(
            self.centres, self.conics, values[None], self.opacities, *self._tiles, background[None], absgrad=True
        )
        return image.squeeze(0), alpha.view(self.camera.height, self.camera.width)

    def hits(
        self, batch: int, light: Float[Tensor, "pixels"]
    ) -> tuple[Int[Tensor, "hits"], Int[Tensor, "hits"], Float[Tensor, "hits"]]:
        """Pixel, Gaussian and alpha wherever `light` meets a batch of the lists: by pixel, then from near to far."""
        width, height = self.camera.width, self.camera.height
        fields = self.centres, self.conics, self.opacities
        hit, pixel, _ = gsplat.rasterize_to_indices_in_range(
            batch, batch + 1, light.view(1, height, width), *fields, *self._tiles
        )
        centre, conic, opacity = (field[0, hit] for field in fields)
        dx, dy = pixel % width + 0.5 - centre[:, 0], pixel // width + 0.5 - centre[:, 1]
        power = -0.5 * (conic[:, 0] * dx * dx + conic[:, 2] * dy * dy) - conic[:, 1] * dx * dy
        return pixel, hit, (opacity * power.exp()).clamp_max(MAX_ALPHA)


def _colors(gaussians: Gaussians, splats: _Splats, degree: int) -> Float[Tensor, "n 3"]:
    if degree == 0:
        return gaussians.base_colors.clamp_min(0)
    # The kernel takes all bands in one tensor, which costs this copy.
    features = torch.cat([gaussians.features_dc[:, None], gaussians.features_rest], dim=1)
    harmonics = gsplat.spherical_harmonics(degree, gaussians.means - splats.origin, features, splats.radii[0] > 0)
    return (0.5 + harmonics).clamp_min(0)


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
    """Colour, sensitivity and the probe make five channels, for which gsplat has a kernel: nothing is padded."""
    splats = _Splats.of(gaussians, camera, tile_size=16)
    values = [extra] if sh_degree is None else [_colors(gaussians, splats, sh_degree), extra]
    if depth:
        values.append(splats.depths.T)
    packed = torch.cat([*values, extra.new_zeros(len(gaussians), 1)], dim=1)
    gradients: dict[str, Tensor] = {}
    if splats.centres.requires_grad:
        packed.requires_grad_().register_hook(lambda gradient: gradients.update(weight=gradient[:, -1]))
        splats.centres.register_hook(lambda gradient: gradients.update(centre=gradient[0]))
    blended, alpha = splats.blend(packed, functional.pad(background, (0, 1)))

    def footprints() -> Footprints:
        absolute = vars(splats.centres)["absgrad"][0]
        return Footprints(gradients["centre"], absolute, gradients["weight"], splats.radii[0].float())

    return Rendering(_DropProbe.apply(blended), alpha, footprints)


def heaviest(gaussians: Gaussians, camera: Camera, k: int) -> Heaviest:
    with _WALKING:
        return _walk(gaussians, camera, k)


def _walk(gaussians: Gaussians, camera: Camera, k: int) -> Heaviest:
    """Walks the tiles' lists 64 Gaussians at a time, so that memory follows the pixels and not the scene's depth."""
    splats = _Splats.of(gaussians, camera, tile_size=8)
    covered = splats.blend(splats.opacities.T, gaussians.means.new_zeros(1))[1].flatten()
    light, weights = (covered > 0).float(), covered.new_zeros(len(covered), k)
    ids, starts = torch.zeros_like(weights, dtype=torch.long), splats.starts.flatten()
    longest = functional.pad(starts, (0, 1), value=len(splats.listed)).diff().max()
    for batch in range(-(-int(longest) // splats.tile_size**2)):
        if not light.any():
            break
        pixel, hit, alpha = splats.hits(batch, light)
        if not len(hit):
            continue
        # Each pixel that was hit gets a row: its heaviest so far, and then its hits.
        pixels, row, counts = pixel.unique_consecutive(return_inverse=True, return_counts=True)
        firsts = counts.cumsum(0) - counts
        alphas = alpha.new_zeros(len(pixels), int(counts.max()))
        alphas[row, torch.arange(len(hit), device=hit.device) - firsts[row]] = alpha
        passed = torch.cat([light[pixels, None], 1 - alphas], dim=1).cumprod(dim=1)
        best, places = torch.cat([weights[pixels], alphas * passed[:, :-1]], dim=1).topk(k, dim=1)
        newcomers = hit[(firsts[:, None] + places - k).clamp(0, len(hit) - 1)]
        weights[pixels] = best
        ids[pixels] = torch.where(places < k, ids[pixels].gather(1, places.clamp_max(k - 1)), newcomers) * (best > 0)
        # gsplat skips a pixel that has no light. One is done when it is as covered as it will be, or when all the
        # light that is left could not make a heavier weight.
        light[pixels] = passed[:, -1] * (passed[:, -1] > best[:, -1].maximum(1.001 * (1 - covered[pixels])))
    shape = camera.height, camera.width, k
    return Heaviest(ids.view(shape), weights.view(shape))


@cache
def _window(maps: int, device: torch.device, dtype: torch.dtype) -> Float[Tensor, "maps taps"]:
    return ssim_window().repeat(maps, 1).to(device, dtype)


def _ssim(x: Tensor, y: Tensor) -> Tensor:
    maps = torch.cat([x, y, x * x + y * y, x * y])
    window = _window(len(maps), maps.device, maps.dtype)
    for taps in (window.view(len(maps), 1, 1, -1), window.view(len(maps), 1, -1, 1)):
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

    contained: Int[Tensor, ""]
    """The number of steps that met such a gradient. It is on the device, so reading it waits for that."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs, fused=True)
        self.contained = self.param_groups[0]["params"][0].new_zeros((), dtype=torch.long)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        moved = [p for group in self.param_groups for p in group["params"] if p.grad is not None]
        if moved:
            # A sum is finite if its terms are, and zero times anything else is NaN.
            self.contained += reduce(torch.add, (p.grad.sum() for p in moved)).mul(0).isnan()
        for parameter in moved:
            # The fused kernel needs the parameter's own strides, and the harmonics' gradients come as slices.
            parameter.grad = torch.nan_to_num(parameter.grad, 0, 0, 0, out=torch.empty_like(parameter))
        return super().step(closure)
