"""What a user may choose about reconstruction. Names that splatfacto also has mean what they mean there."""

from dataclasses import dataclass
from typing import Literal


@dataclass
class ReconstructionSettings:
    """Options left at None are planned from the device, the capture and the number of steps."""

    max_gaussians: int | None = None
    """The Gaussian budget, which holds at every step."""
    sh_degree: int = 3
    """The highest degree of spherical harmonics, from 0 to 3."""
    ssim_lambda: float = 0.2
    """The share of 1 - SSIM in the colour loss; L1 has the rest."""
    background_color: Literal["random", "black", "white"] = "random"
    """What shows behind the Gaussians in training. A random colour keeps surfaces opaque and empty space empty."""


def default_steps(device_type: str) -> int:
    """The paper's 30,000 steps on a GPU; minutes' worth on a CPU."""
    return 30_000 if device_type == "cuda" else 3_000


def default_longest_side(device_type: str) -> int:
    """Larger photos are shrunk to this many pixels for training."""
    return 1600 if device_type == "cuda" else 1024
