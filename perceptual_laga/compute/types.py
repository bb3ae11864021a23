"""What the two back ends share: constants of the image formation model, and the values that they return."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

# gsplat's constants, so that a splat looks the same on either device and in other viewers.
NEAR = 0.01
BLUR = 0.3
"""Added to each projected variance, in square pixels."""
MIN_ALPHA = 1 / 255
MAX_ALPHA = 0.999
MIN_TRANSMITTANCE = 1e-4

SSIM_TAPS, SSIM_C1, SSIM_C2 = 11, 0.01**2, 0.03**2
PROBABILITY_FLOOR = 1e-4
"""Cross-entropy adds this to a probability before it takes the logarithm, which bounds the gradient."""


def ssim_window() -> Float[Tensor, "taps"]:
    """A Gaussian with a standard deviation of 1.5 pixels."""
    return (-0.5 * ((torch.arange(SSIM_TAPS) - SSIM_TAPS // 2) / 1.5) ** 2).softmax(dim=0)


@dataclass(frozen=True)
class Footprints:
    """What a backward pass learned of each Gaussian. All is zero for those that the view did not see."""

    gradient: Float[Tensor, "n 2"]
    """Of the loss by the projected centre, per pixel moved."""
    absolute_gradient: Float[Tensor, "n 2"]
    """The same, with each pixel's share made positive before the sum (AbsGS)."""
    weight: Float[Tensor, "n"]
    """Blend weights summed over the view's pixels."""
    radius: Float[Tensor, "n"]
    """Three standard deviations along its longer axis on the image, in pixels."""


@dataclass(frozen=True)
class Rendering:
    """One view of a splat."""

    image: Float[Tensor, "channels height width"]
    """Colour if asked for, then the extra channels, then depth if asked for (not yet divided by alpha)."""
    alpha: Float[Tensor, "height width"]
    footprints: Callable[[], Footprints]
    """Valid after a backward pass through an `image` of at most four channels."""


@dataclass(frozen=True)
class Heaviest:
    """Each pixel's Gaussians of largest blend weight, heaviest first. Unused places hold Gaussian 0 at weight 0."""

    ids: Int[Tensor, "height width k"]
    weights: Float[Tensor, "height width k"]


@dataclass(frozen=True)
class LossWeights:
    """The factors of mean L1 and 1 - SSIM on colour, and of mean binary cross-entropy on a fourth channel."""

    l1: float
    ssim: float
    bce: float
