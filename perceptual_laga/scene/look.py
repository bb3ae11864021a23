"""Ways to draw a selection. Each is one pass of the renderer over unchanged Gaussians."""

import colorsys
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from perceptual_laga import compute
from perceptual_laga.scene.media import write_picture
from perceptual_laga.splat.camera import Camera
from perceptual_laga.splat.gaussians import INVISIBLE, Gaussians

Planes = Float[Tensor, "channels height width"]

_ACCENT = (1.0, 0.83, 0.2)
_GOLDEN = 0.618034
"""Steps of this size round the colour wheel keep neighbouring ids far apart."""


@dataclass(frozen=True, eq=False)
class Picture:
    """A rendered view."""

    color: Float[np.ndarray, "height width 3"]
    """From 0 to 1, over white."""
    depth: Float[np.ndarray, "height width"]
    """Along the camera's axis, in the capture's units. Zero where nothing is seen."""
    alpha: Float[np.ndarray, "height width"]

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the colours as a .png or .jpg file."""
        write_picture(Path(path), self.color)


@dataclass(frozen=True, eq=False)
class Look:
    """Gaussians, values to blend along with their colours, and how to paint the result over the picture."""

    gaussians: Gaussians
    values: Float[Tensor, "n channels"] | None = None
    paint: Callable[[Planes, Planes], Planes] = lambda color, values: color

    @classmethod
    def highlight(cls, gaussians: Gaussians, chosen: Bool[Tensor, "n"]) -> "Look":
        return cls(gaussians, chosen[:, None].to(gaussians.means), _highlight)

    @classmethod
    def heat(cls, gaussians: Gaussians, scores: Float[Tensor, "n"]) -> "Look":
        return cls(gaussians, scores[:, None].to(gaussians.means), _heat)

    @classmethod
    def by_object(cls, gaussians: Gaussians, ids: Int[Tensor, "n"]) -> "Look":
        """A colour for each id, and black for -1."""
        colors = [colorsys.hsv_to_rgb(id * _GOLDEN % 1, 0.5 + 0.2 * (id % 3), 1.0) for id in range(int(ids.max()) + 1)]
        return cls(gaussians, torch.tensor([*colors, (0.0, 0.0, 0.0)])[ids].to(gaussians.means), _tint)

    def only(self, visible: Bool[Tensor, "n"]) -> "Look":
        """The same, with the other Gaussians made transparent."""
        opacities = self.gaussians.opacities.where(visible[:, None].to(self.gaussians.device), INVISIBLE)
        return replace(self, gaussians=replace(self.gaussians, opacities=opacities))

    @torch.no_grad()
    def render(self, camera: Camera, background: Float[Tensor, "3"]) -> Planes:
        """Red, green, blue, depth, alpha, and then the blended values."""
        seen = compute.render(self.gaussians, camera, extra=self.values, depth=True, background=background)
        values, depth = seen.image[3:-1].clamp(0, 1), seen.image[-1:] / seen.alpha.clamp_min(1e-6)
        return torch.cat([self.paint(seen.image[:3].clamp(0, 1), values), depth, seen.alpha[None], values])


def _highlight(color: Planes, share: Planes) -> Planes:
    """The selection as it is, inside an outline, with all else dimmed."""
    inside = (share > 0.5).float()
    reach = 1 + max(share.shape) // 400
    outline = _widened(_widened(inside, reach).mT, reach).mT - inside
    lit = torch.lerp(0.4 * torch.lerp(color, _grey(color), 0.6), color, (2 * share - 0.5).clamp(0, 1))
    return torch.lerp(lit, color.new_tensor(_ACCENT)[:, None, None], outline)


def _widened(planes: Planes, reach: int) -> Planes:
    """The largest value within reach along each row. On a CPU, `max_pool2d` takes half as long as the render."""
    shifts = torch.nn.functional.pad(planes, (reach, reach)).unfold(2, planes.shape[2], 1)
    return functools.reduce(torch.maximum, shifts.unbind(2))


def _heat(color: Planes, score: Planes) -> Planes:
    """Black through red and yellow to white, over a faint grey picture."""
    starts = color.new_tensor([0.0, 0.45, 0.85])[:, None, None]
    return torch.lerp(((score - starts) / 0.45).clamp(0, 1), _grey(color), 0.3)


def _tint(color: Planes, tint: Planes) -> Planes:
    return torch.lerp(tint, _grey(color), 0.35)


def _grey(color: Planes) -> Planes:
    return color.mean(0, keepdim=True)
