"""What the views since the last densification have shown of each Gaussian."""

from dataclasses import dataclass, fields

import torch
from jaxtyping import Float
from torch import Tensor

from perceptual_laga import compute, ranks
from perceptual_laga.splat.camera import Camera

_DAMPING_DEPTH = 0.37


@dataclass(frozen=True)
class Observation:
    """One training step, after its backward pass."""

    rendering: compute.Rendering
    camera: Camera
    pixel_area: float
    """Of one rendered pixel, in pixels of the full-size photo."""
    generator: torch.Generator


def near_damping(means: Float[Tensor, "n 3"], camera: Camera, extent: float) -> Float[Tensor, "n"]:
    """Pixel-GS's factor on the gradient, which keeps floaters from breeding close to a camera."""
    axis = compute.upload(camera.world_to_camera[2], means.device)
    return ((means @ axis[:3] + axis[3]) / (_DAMPING_DEPTH * extent)).square().clamp_max(1)


@dataclass(frozen=True)
class Statistics:
    """Each rank adds up its own views, and they are joined only when they are needed."""

    gradient: Float[Tensor, "n"]
    """The lengths of the gradients by image position, summed with the same weights as `views`."""
    views: Float[Tensor, "n"]
    """The views that saw it, or under Pixel-GS its pixels in them."""
    max_weight: Float[Tensor, "n"]
    """The largest of its summed blend weights, in pixels of the full-size photos."""
    max_radius: Float[Tensor, "n"]
    """As a share of the image's longer side."""

    @classmethod
    def zeros(cls, means: Float[Tensor, "n 3"]) -> "Statistics":
        return cls(*(means.new_zeros(len(means)) for _ in fields(cls)))

    @property
    def mean_gradient(self) -> Float[Tensor, "n"]:
        return self.gradient / self.views.clamp_min(1e-9)

    def add(self, view: Observation, absolute: bool, damping: Float[Tensor, "n"] | None) -> None:
        """With Pixel-GS's `damping`, a view counts by the pixels that the Gaussian covers in it."""
        seen, camera = view.rendering.footprints(), view.camera
        x, y = (seen.absolute_gradient if absolute else seen.gradient).unbind(dim=1)
        # Thresholds are for an image that spans -1 to 1.
        gradient = torch.hypot(x * (camera.width / 2), y * (camera.height / 2)).nan_to_num_(0, 0, 0)
        weight = seen.weight * view.pixel_area
        self.gradient.add_(gradient if damping is None else gradient * damping * weight)
        self.views.add_(seen.radius.sign() if damping is None else weight)
        self.max_weight.clamp_min_(weight)
        self.max_radius.clamp_min_(seen.radius / max(camera.width, camera.height))

    def of_all_ranks(self) -> "Statistics":
        sums, largest = torch.stack([self.gradient, self.views]), torch.stack([self.max_weight, self.max_radius])
        return Statistics(*ranks.total(sums), *ranks.largest(largest))
