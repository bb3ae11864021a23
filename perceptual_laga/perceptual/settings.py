"""What a user may choose about reconstruction. Names that splatfacto also has mean what they mean there."""

from dataclasses import dataclass
from typing import Literal

FEW_PHOTOS = 16
"""With no more training photos, many wrong scenes fit them, and depth cannot be trusted."""


@dataclass
class ReconstructionSettings:
    """Options left at None are planned from the device, the capture and the number of steps."""

    max_gaussians: int | None = None
    """The Gaussian budget, which holds at every step."""
    sh_degree: int = 3
    """The highest degree of spherical harmonics, from 0 to 3."""
    sh_degree_interval: int | None = None
    """Steps between one degree and the next."""
    ssim_lambda: float = 0.35
    """The share of 1 - SSIM in the colour loss; L1 has the rest. The paper has 0.2."""
    background_color: Literal["random", "black", "white"] = "random"
    """What shows behind the Gaussians in training. A random colour keeps surfaces opaque and empty space empty."""
    initial_scale: float | None = None
    """A seed's standard deviation, over the distance to its neighbours: 0.5, or with no seed points the paper's 1."""
    initial_opacity: float | None = None
    """0.3, or with no seed points the paper's 0.1."""
    haste: float | None = None
    """From 0, the paper's learning rates and pruning, to 1, the bolder ones that suit 3,000 steps or fewer."""
    num_downscales: int | None = None
    """Training starts on photos halved this many times."""
    resolution_schedule: int | None = None
    """Steps between one doubling of the resolution and the next."""

    refine_every: int | None = None
    """Steps between densifications."""
    reset_alpha_steps: int = 3000
    """Steps between opacity resets, or more in a run of over 30,000."""
    stop_split_at: int | None = None
    """The step at which densification and the sensitivity loss end."""
    use_absgrad: bool = True
    """Densify by absolute gradients (AbsGS). The paper does not."""
    densify_grad_thresh: float | None = None
    """The mean gradient by image position above which a Gaussian is densified: 0.0008 if absolute, else 0.0002."""
    pixel_weighted_gradient: bool = False
    """Pixel-GS: weigh each view's gradient by the pixels that the Gaussian covers, and damp it near the camera."""
    split_along_axis: bool = True
    """Cut a Gaussian in two across its longest axis. The paper draws both halves at random."""
    cull_alpha_thresh: float | None = None
    """Gaussians of lower opacity are pruned: from 0.005 to 0.1, by `haste`."""
    size_rules: bool = False
    """splatfacto's: split Gaussians that are wide on the image, and after the first reset prune the very large."""
    keep_clear_of_cameras: bool = True
    """Keep Gaussians small beside their distance from the cameras, so that none veils a new view."""
    co_regularize: bool | None = None
    """CoR-GS: train a second set of Gaussians, and hold the two to agree. By default, with 16 photos or fewer."""

    sensitivity_lambda: float = 0.02
    """The share of the sensitivity branch in the loss; the paper has 0.1. At 0 no Gaussian is sensitive."""
    enhance_sensitivity: bool = True
    """Perception-oriented enhancement: binarise and smooth the sensitivity maps."""
    edge_threshold: float = 0.05
    """In that enhancement, the Sobel response above which a pixel is an edge."""
    block_share: float = 0.3
    """And the share of edges above which a block of 5x5 pixels is sensitive."""
    high_sensitivity: float = 0.9
    """A Gaussian's sensitivity is high from this value up."""
    low_sensitivity: float = 0.3
    """It is medium between this value and that."""
    high_sensitivity_weight: float = 25.0
    """A highly sensitive Gaussian is densified if its weight in some view exceeds this many pixels; inf for never."""
    medium_sensitivity_weight: float = 10.0
    """The same for a Gaussian of medium sensitivity."""
    high_sensitivity_every: int | None = None
    """Steps between such densifications: 1,000 in 30,000."""
    medium_sensitivity_every: int | None = None
    """1,500 in 30,000."""
    busy_scene_share: float = 0.85
    """If more of the photos' pixels are sensitive, highly sensitive Gaussians are never cloned but always split."""
    opacity_decline: bool = True
    """Make clones more transparent, so that those which are not needed get pruned."""
    decline_exponent: float = 1.2
    """Two clones together have the original's opacity to this power."""
    depth_reinitialization: bool = True
    """Replace the Gaussians with points lifted from the photos, if the seed points turn out to be too sparse."""
    sparse_seeds_share: float = 0.55
    """They are too sparse if more of the largest Gaussians than this have medium sensitivity."""
    sparse_seeds_pixels: float | None = None
    """Or if a photo has more pixels than this for each: 12 in a short run on over 16 photos, or else inf."""


def default_steps(device_type: str) -> int:
    """The paper's 30,000 steps on a GPU; minutes' worth on a CPU."""
    return 30_000 if device_type == "cuda" else 2_000


def default_longest_side(device_type: str) -> int:
    """Larger photos are shrunk to this many pixels for training."""
    return 1600 if device_type == "cuda" else 1024
