"""gsplat's CUDA extension in plain torch, for one camera, so that gsplat's Python and ours can run without a GPU.

Each function has its kernel's name and arguments. Like the kernels they refuse what is not contiguous, cut Gaussians
off at the tiles beyond three standard deviations, and leave culled rows unwritten: here, NaN. They are slow.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import pytest
import torch
from gsplat.cuda import _torch_impl
from torch import Tensor
from torch.nn import functional

COMPILED_CHANNELS = (1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 256, 257, 512, 513)
_KERNELS: dict[str, Callable[..., Any]] = {}


@contextlib.contextmanager
def standing_in(**replaced: Callable[..., Any]) -> Iterator[None]:
    """gsplat calls these functions, or those that are `replaced` by name, in place of its extension."""
    extension = SimpleNamespace(PINHOLE=0, CameraModelType=None, **_KERNELS | replaced)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "gsplat.cuda._backend", SimpleNamespace(_C=extension))
        yield


def _kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def checked(*arguments: Any) -> Any:
        for place, argument in enumerate(arguments):
            if isinstance(argument, Tensor) and (argument.dtype == torch.float64 or not argument.is_contiguous()):
                raise RuntimeError(f"Argument {place} of {function.__name__} must be contiguous, and not float64.")
        return function(*arguments)

    _KERNELS[function.__name__] = checked
    return function


@torch.enable_grad()
def _pulled_back(function: Callable[..., Any], inputs: list[Tensor], by_outputs: list[Tensor]) -> list[Tensor]:
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    return list(torch.autograd.grad(function(*inputs), inputs, by_outputs, materialize_grads=True))


def _only(rows: Tensor, values: Tensor, otherwise: float) -> Tensor:
    return values.where(rows.view(*rows.shape, *[1] * (values.ndim - rows.ndim)), otherwise).contiguous()


def _project(means: Tensor, quats: Tensor, scales: Tensor, *view: Any) -> Any:
    covariances, _ = _torch_impl._quat_scale_to_covar_preci(quats, scales, compute_preci=False)
    return _torch_impl._fully_fused_projection(means, covariances, *view)


@_kernel
def fully_fused_projection_fwd(means: Tensor, _: None, quats: Tensor, scales: Tensor, *view: Any) -> Any:
    radii, *fields, _ = _project(means, quats, scales, *view[:7])
    return radii, *(_only(radii > 0, field, torch.nan) for field in fields), None


@_kernel
def fully_fused_projection_bwd(means: Tensor, _: None, quats: Tensor, scales: Tensor, *rest: Any) -> Any:
    view, radii, by_fields = rest[:5], rest[6], list(rest[9:12])
    found = _pulled_back(lambda *shapes: _project(*shapes, *view)[1:4], [means, quats, scales], by_fields)
    by_means, by_quats, by_scales = (_only(radii[0] > 0, gradient, 0) for gradient in found)
    return by_means, None, by_quats, by_scales, None


@_kernel
def compute_sh_fwd(degree: int, directions: Tensor, features: Tensor, seen: Tensor) -> Tensor:
    return _only(seen, _torch_impl._spherical_harmonics(degree, directions, features), torch.nan)


@_kernel
def compute_sh_bwd(_: int, degree: int, directions: Tensor, features: Tensor, seen: Tensor, *rest: Any) -> Any:
    harmonics = functools.partial(_torch_impl._spherical_harmonics, degree)
    return [_only(seen, found, 0) for found in _pulled_back(harmonics, [directions, features], [rest[0]])[::-1]]


@_kernel
def isect_tiles(centres: Tensor, radii: Tensor, depths: Tensor, *rest: Any) -> Any:
    size, across, down = rest[3:6]
    corners = torch.cartesian_prod(torch.arange(down), torch.arange(across)).flip(1)[:, None] * size
    order = depths[0].argsort(stable=True)
    centre, radius = centres[0, order], radii[0, order, None]
    touched = ((centre + radius > corners) & (centre - radius < corners + size) & (radius > 0)).all(dim=2)
    tiles, ranks = touched.nonzero().T
    return None, tiles << 32, order[ranks].int()


@_kernel
def isect_offset_encode(keys: Tensor, cameras: int, across: int, down: int) -> Tensor:
    return torch.searchsorted(keys >> 32, torch.arange(across * down)).int().view(cameras, down, across)


def _lists(width: int, height: int, size: int, starts: Tensor, listed: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's centre, and its tile's Gaussians from near to far, padded with -1."""
    rows, columns = torch.cartesian_prod(torch.arange(height), torch.arange(width)).view(-1, 2).T
    counts = functional.pad(starts.flatten(), (0, 1), value=len(listed)).diff()
    lists = torch.nn.utils.rnn.pad_sequence(list(listed.long().split(counts.tolist())), True, padding_value=-1)
    return torch.stack([columns, rows], dim=1) + 0.5, lists[rows // size * starts.shape[2] + columns // size]


def _rows(field: Tensor, ids: Tensor) -> Tensor:
    """The padding gets zeros."""
    return torch.cat([field[0], field.new_zeros(1, *field.shape[2:])])[ids]


def _weights(offsets: Tensor, conics: Tensor, opacities: Tensor, light: Tensor | float = 1.0) -> Tensor:
    (dx, dy), (xx, xy, yy) = offsets.unbind(2), conics.unbind(2)
    alphas = (opacities * (-0.5 * (xx * dx * dx + yy * dy * dy) - xy * dx * dy).exp()).clamp_max(0.999)
    alphas = alphas.where(alphas >= 1 / 255, 0)
    after = light * (1 - alphas).cumprod(dim=1)
    return (alphas * after / (1 - alphas)).where(after > 1e-4, 0)


def _blend(offsets: Tensor, conics: Tensor, values: Tensor, opacities: Tensor, behind: Tensor | None) -> Any:
    weights = _weights(offsets, conics, opacities)
    image, alpha = (weights[..., None] * values).sum(dim=1), weights.sum(dim=1, keepdim=True)
    return image if behind is None else image + behind * (1 - alpha), alpha


@_kernel
def rasterize_to_pixels_fwd(*arguments: Any) -> Any:
    fields, behind, tiles = arguments[:4], arguments[4], arguments[6:11]
    if fields[2].shape[2] not in COMPILED_CHANNELS:
        raise RuntimeError(f"There is no kernel for {fields[2].shape[2]} channels.")
    pixels, ids = _lists(*tiles)
    centres, conics, values, opacities = (_rows(field, ids) for field in fields)
    images = _blend(centres - pixels[:, None], conics, values, opacities, behind)
    return *(image.view(1, tiles[1], tiles[0], -1) for image in images), ids


@_kernel
def rasterize_to_pixels_bwd(*arguments: Any) -> Any:
    fields, behind, by_images, absolute = arguments[:4], arguments[4], arguments[13:15], arguments[15]
    pixels, ids = _lists(*arguments[6:11])
    centres, *rest = (_rows(field, ids) for field in fields)
    blend = functools.partial(_blend, behind=behind)
    shares = _pulled_back(blend, [centres - pixels[:, None], *rest], [by.flatten(0, 2) for by in by_images])

    def summed(share: Tensor, field: Tensor) -> Tensor:
        return torch.zeros_like(field).index_add_(1, ids[ids >= 0], share[ids >= 0][None])

    return summed(shares[0].abs(), fields[0]) if absolute else None, *map(summed, shares, fields)


@_kernel
def rasterize_to_indices_in_range(first: int, end: int, light: Tensor, *rest: Any) -> Any:
    (pixels, ids), batch = _lists(*rest[3:]), rest[5] ** 2
    ids = ids[:, first * batch : end * batch]
    centres, conics, opacities = (_rows(field, ids) for field in rest[:3])
    pixel, rank = _weights(centres - pixels[:, None], conics, opacities, light.view(-1, 1)).nonzero().T
    return ids[pixel, rank], pixel
