"""The functions that the rest of the package computes with."""

import importlib
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from perceptual_laga.compute.transfer import upload
from perceptual_laga.compute.types import Heaviest, LossWeights, Rendering
from perceptual_laga.errors import InputError
from perceptual_laga.splat.camera import Camera
from perceptual_laga.splat.gaussians import Gaussians


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def _backend(device: torch.device) -> ModuleType:
    # Imported at first use: every ns-* command imports this package, and Numba is slow to load.
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"There is no renderer for the device '{device}'. Use cuda or cpu.")
    return importlib.import_module(f"perceptual_laga.compute.{device.type}")


def require(device: torch.device) -> None:
    """Raises `InputError`, with the remedy, unless `device` can render."""
    _backend(device).require()


def render(
    gaussians: Gaussians,
    camera: Camera,
    *,
    color: bool = True,
    extra: Float[Tensor, "n channels"] | None = None,
    depth: bool = False,
    sh_degree: int | None = None,
    background: Float[Tensor, "channels"] | None = None,
) -> Rendering:
    """Blends colour, any number of `extra` values for each Gaussian, and depth, front to back.

    Differentiable in `gaussians` and `extra`. On a CPU the gradients of `gaussians` are sparse tensors with a row for
    each Gaussian that reached a pixel, so they must be leaves.

    Args:
        sh_degree: The highest band to use; all that the Gaussians have by default.
        background: Shows through in the leading channels. The others have zero behind them.
    """
    degree = (gaussians.sh_degree if sh_degree is None else sh_degree) if color else None
    extra = gaussians.means.new_empty(len(gaussians), 0) if extra is None else extra.float()
    # The CPU kernels check no bounds.
    if {len(extra), *map(len, gaussians.tensors().values())} != {len(gaussians)}:
        raise ValueError("Every tensor needs a row for each Gaussian.")
    if not 0 <= (degree or 0) <= gaussians.sh_degree <= 3:
        raise ValueError(f"SH degree {degree} cannot be drawn from Gaussians of degree {gaussians.sh_degree}.")
    behind = gaussians.means.new_zeros(3 * color + extra.shape[1] + depth)
    if background is not None:
        behind[: len(background)] = upload(background, gaussians.device)
    return _backend(gaussians.device).render(gaussians, camera, degree, extra, depth, behind)


def summed_weights(gaussians: Gaussians, camera: Camera) -> Float[Tensor, "n"]:
    """Each Gaussian's blend weights, summed over the view: the gradient of a rendered channel's sum."""
    with torch.enable_grad():
        probe = gaussians.means.new_zeros(len(gaussians), 1, requires_grad=True)
        image = render(gaussians.map(Tensor.detach), camera, color=False, extra=probe).image
        return torch.autograd.grad(image.sum(), probe)[0][:, 0]


@torch.no_grad()
def heaviest(gaussians: Gaussians, camera: Camera, k: int) -> Heaviest:
    """The `k` Gaussians that weigh most in each pixel."""
    return _backend(gaussians.device).heaviest(gaussians, camera, k)


def image_loss(
    image: Float[Tensor, "channels height width"], target: Float[Tensor, "channels height width"], weights: LossWeights
) -> tuple[Float[Tensor, ""], Float[Tensor, "channels height width"]]:
    """The weighted loss of three or four channels and its gradient by `image`. SSIM pads with zeros, as in 3DGS."""
    if image.shape != target.shape or len(image) not in (3, 4):
        raise ValueError(f"An image of {tuple(image.shape)} cannot be compared with one of {tuple(target.shape)}.")
    return _backend(image.device).image_loss(image.detach(), target, weights)


def adam(parameters: Iterable[Tensor], rate: float, device: torch.device) -> Any:
    """A torch optimiser with 3DGS's epsilon, which takes gradients that are not finite as zero.

    Its `contained` counts the steps that had one. Given a sparse gradient, as a CPU renders, it leaves the other rows
    and their moments alone. On a GPU unseen Gaussians coast on their momentum, as in 3DGS.
    """
    return _backend(device).Adam(parameters, lr=rate, eps=1e-15)
