"""The paper's schedule, fitted to the number of steps and the device."""

import math
from dataclasses import dataclass
from typing import TypeVar

from perceptual_laga.errors import InputError
from perceptual_laga.perceptual.settings import FEW_PHOTOS, ReconstructionSettings
from perceptual_laga.splat.camera import Camera
from perceptual_laga.splat.limits import MOST_GAUSSIANS

PAPER_STEPS = 30_000
T = TypeVar("T")

_BUDGET = {"cuda": 2_500_000, "cpu": 300_000}
_RANGES = {
    "max_gaussians": (1, math.inf),
    "sh_degree": (0, 3),
    "sh_degree_interval": (1, math.inf),
    "ssim_lambda": (0, 1),
    "initial_scale": (1e-3, 100),
    "initial_opacity": (0.01, 0.99),
    "haste": (0, 1),
    "num_downscales": (0, 8),
    "resolution_schedule": (1, math.inf),
    "refine_every": (1, math.inf),
    "reset_alpha_steps": (1, math.inf),
    "stop_split_at": (0, math.inf),
    "densify_grad_thresh": (1e-12, math.inf),
    "cull_alpha_thresh": (0.002, 0.4),
    "sensitivity_lambda": (0, 1),
    "high_sensitivity_weight": (1e-3, math.inf),
    "medium_sensitivity_weight": (1e-3, math.inf),
    "high_sensitivity_every": (1, math.inf),
    "medium_sensitivity_every": (1, math.inf),
    "sparse_seeds_pixels": (0, math.inf),
    "decline_exponent": (0.1, 10),
} | dict.fromkeys(
    ["edge_threshold", "block_share", "high_sensitivity", "low_sensitivity", "busy_scene_share", "sparse_seeds_share"],
    (0, 1),
)


def check(settings: ReconstructionSettings) -> None:
    for name, (low, high) in _RANGES.items():
        if (value := getattr(settings, name)) is not None and not low <= value <= high:
            raise InputError(f"--pipeline.model.{name.replace('_', '-')} is {value}. Choose from {low} to {high}.")


def _chosen(value: T | None, planned: T) -> T:
    return planned if value is None else value


def gaussian_budget(settings: ReconstructionSettings, device_type: str) -> int:
    return min(_chosen(settings.max_gaussians, _BUDGET[device_type]), MOST_GAUSSIANS)


@dataclass(frozen=True)
class Plan:
    """When each thing happens. Steps count from 1, and the Gaussians change only at multiples of `refine_every`."""

    steps: int
    device_type: str
    budget: int
    haste: float
    sh_degree: int
    sh_degree_interval: int
    num_downscales: int
    resolution_schedule: int
    gradient_threshold: float
    least_opacity: float
    refine_every: int
    refine_from: int
    """The first densification, at which the seed points are also judged."""
    refine_until: int
    high_every: int
    medium_every: int
    reset_every: int
    screen_sizes_until: int
    """When splatfacto stops looking at a Gaussian's size on the image."""
    sparse_seeds_pixels: float
    """A short run cannot outgrow sparse seeds, whatever the paper's test makes of them."""
    lift_at: tuple[int, int]
    """The depth reinitialisations, should the seed points be too sparse."""
    restart_at: int | None
    """When Gaussians that were reinitialised start once more from their centres, in a run long enough to recover."""

    @classmethod
    def of(cls, settings: ReconstructionSettings, steps: int, device_type: str, photos: int) -> "Plan":
        check(settings)
        if steps < 1:
            raise InputError(f"--max-num-iterations is {steps}. Choose 1 or more.")
        every = _chosen(settings.refine_every, min(100, max(1, steps // 30)))
        haste = _chosen(settings.haste, min(1.0, max(0.0, math.log10(PAPER_STEPS / steps))))
        may_lift = haste > 0.5 and photos > FEW_PHOTOS

        def rounded(step: float) -> int:
            return max(1, round(step / every)) * every

        def scaled(paper_step: int) -> int:
            return rounded(paper_step * steps / PAPER_STEPS)

        return cls(
            steps=steps,
            device_type=device_type,
            budget=gaussian_budget(settings, device_type),
            haste=haste,
            sh_degree=settings.sh_degree,
            sh_degree_interval=_chosen(settings.sh_degree_interval, min(1000, max(1, steps // 6))),
            num_downscales=_chosen(settings.num_downscales, 0 if device_type == "cuda" else 1),
            resolution_schedule=_chosen(settings.resolution_schedule, max(1, 3 * steps // 10)),
            gradient_threshold=_chosen(settings.densify_grad_thresh, 8e-4 if settings.use_absgrad else 2e-4),
            least_opacity=_chosen(settings.cull_alpha_thresh, 0.005 * 20**haste),
            refine_every=every,
            refine_from=max(scaled(600), 2 * every),
            refine_until=_chosen(settings.stop_split_at, scaled(15_000)),
            high_every=rounded(_chosen(settings.high_sensitivity_every, scaled(1000))),
            medium_every=rounded(_chosen(settings.medium_sensitivity_every, scaled(1500))),
            # Opacities need as long to recover in a short run as in a long one.
            reset_every=max(scaled(settings.reset_alpha_steps), rounded(settings.reset_alpha_steps)),
            screen_sizes_until=scaled(4000),
            sparse_seeds_pixels=_chosen(settings.sparse_seeds_pixels, 12 if may_lift else math.inf),
            lift_at=(scaled(5000), scaled(10_000)),
            restart_at=scaled(15_000) if haste == 0 else None,
        )

    def rates_at(self, step: int, extent: float) -> dict[str, float]:
        """3DGS's learning rates. In haste they are about three times as high, and sink over the last steps."""
        done = step / self.steps
        boost = (3 * min(1.0, 0.1 + (1 - done) / 0.3)) ** self.haste
        return {
            "means": 1.6e-4 * extent * 3.4**self.haste * (0.01 * 5**self.haste) ** done,
            "scales": 0.005 * boost,
            "quats": 0.001 * boost,
            "opacities": 0.05 * boost / 3**self.haste,
            "features_dc": 0.0025 * boost,
            "features_rest": 0.0025 / 20 * boost,
            # They start low. Had they no time to get to high, they would be taken for medium on their way.
            "sensitivities": 0.05 * min(10, max(1, 600 / self.refine_from)),
        }

    @property
    def betas(self) -> tuple[float, float]:
        """Adam's. In haste it remembers longer, so that new and seldom seen Gaussians take larger steps."""
        return 0.9, 1 - 0.001 * 0.1**self.haste

    def refines_at(self, step: int) -> bool:
        return self.refine_from <= step <= self.refine_until and step % self.refine_every == 0

    def least_opacity_at(self, step: int) -> float:
        """In a very short run, faint seeds get time to prove themselves."""
        return self.least_opacity * min(1.0, step / 120)

    def camera_at(self, step: int, camera: Camera) -> Camera:
        halvings = max(0, self.num_downscales - (step - 1) // self.resolution_schedule)
        return camera.within(max(64, max(camera.width, camera.height) >> halvings))

    def sh_degree_at(self, step: int) -> int:
        return min(self.sh_degree, step // self.sh_degree_interval)

    def room_at(self, step: int, count: int) -> int:
        """How many Gaussians may be added now. Early densifications leave some of the budget to the later ones."""
        remaining = (self.refine_until - step) // self.refine_every + 1
        return max(0, round((self.budget - count) * min(1, 1.5 / remaining)))

    def describe(self) -> str:
        full_size = self.num_downscales * self.resolution_schedule
        return (
            f"{self.steps:,} steps on the {'GPU' if self.device_type == 'cuda' else 'CPU'}, "
            f"with at most {self.budget:,} Gaussians and SH degree {self.sh_degree}. "
            f"Densification every {self.refine_every} steps from {self.refine_from:,} to {self.refine_until:,}."
            + (f" Photos start at 1/{2**self.num_downscales} size until step {full_size:,}." if full_size else "")
        )
