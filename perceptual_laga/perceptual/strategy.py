"""Perceptual-GS's densification, as a gsplat `Strategy`: which Gaussians go, and which become two."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from gsplat.strategy import Strategy
from jaxtyping import Bool, Float
from torch import Tensor

from perceptual_laga import ranks
from perceptual_laga.perceptual import surgery
from perceptual_laga.perceptual.plan import Plan
from perceptual_laga.perceptual.reinitialization import lift_points, pixels_per_gaussian, restarted, straddling_share
from perceptual_laga.perceptual.seeding import morton_order
from perceptual_laga.perceptual.sensitivity import SensitivityMaps
from perceptual_laga.perceptual.settings import ReconstructionSettings
from perceptual_laga.perceptual.statistics import Observation, Statistics, near_damping
from perceptual_laga.slices import thinned
from perceptual_laga.splat.gaussians import Gaussians
from perceptual_laga.splat.photos import Photos

_SPLIT_ABOVE = 0.01
"""Larger Gaussians are split and smaller ones cloned. It is a share of the scene's extent."""
_SPLIT_RADIUS, _PRUNE_RADIUS, _PRUNE_ABOVE = 0.05, 0.15, 0.5
"""splatfacto's rules on size: two shares of the image, and one of the extent."""
_STEPS_TO_LEARN_SENSITIVITY = 25
"""Sooner than this, all are of medium sensitivity on their way up."""
_WIDEST, _MOST_CAMERAS = 0.15, 64
"""The largest standard deviation, as a share of the distance to the nearest of so many cameras."""


def declined_opacity(alpha: Tensor, exponent: float) -> Tensor:
    """The opacity of each of two clones, which together are a little more transparent than the original."""
    return 1 - (1 - alpha**exponent).sqrt()


def widest_scales(means: Float[Tensor, "n 3"], cameras: Float[Tensor, "cameras 3"]) -> Float[Tensor, "n 1"]:
    """A Gaussian that reaches the cameras' path may suit every photo, and yet veil a view between them."""
    some = cameras[thinned(len(cameras), _MOST_CAMERAS)].to(means)
    distances = torch.cat([torch.cdist(part, some).amin(dim=1, keepdim=True) for part in means.split(2**16)])
    return (_WIDEST * distances).clamp_min(1e-6).log()


@dataclass
class State:
    """What the strategy has learned."""

    extent: float
    """The size of the scene, in the training frame."""
    sparse_seeds: bool
    statistics: Statistics


@dataclass(frozen=True)
class Verdict:
    """What one densification does to each Gaussian."""

    kept: Bool[Tensor, "n"]
    grown: Bool[Tensor, "n"]
    split: Bool[Tensor, "n"]
    """If it grows: by a split, and not by a clone."""


@dataclass
class PerceptualStrategy(Strategy):
    """Adds Gaussians where the gradient is large, as 3DGS does, and where the eye is sensitive, within a budget.

    Every choice is the first rank's, so that ranks stay in step even if their processors round differently.
    """

    settings: ReconstructionSettings
    plan: Plan
    photos: Photos
    maps: SensitivityMaps

    def initialize_state(self, params: torch.nn.ParameterDict) -> State:
        means = params["means"].detach()
        positions = self._positions.to(means)
        centre = positions.mean(dim=0)
        # 3DGS takes the cameras' radius, which says nothing of the scene when they stand close together.
        extent = max(1.1 * (positions - centre).norm(dim=1).max(), 0.5 * (means - centre).norm(dim=1).median())
        return State(float(extent), False, Statistics.zeros(means))

    @torch.no_grad()
    def step_post_backward(
        self, params: torch.nn.ParameterDict, optimizers: surgery.Optimizers, state: State, step: int, info: Observation
    ) -> None:
        """`step` is the first of those that the ranks have just taken together."""
        settings, plan = self.settings, self.plan
        if step <= plan.refine_until:
            damped = settings.pixel_weighted_gradient
            damping = near_damping(params["means"], info.camera, state.extent) if damped else None
            state.statistics.add(info, settings.use_absgrad, damping)
        for due in range(step, step + ranks.count()):
            if plan.refines_at(due):
                self._refine(params, optimizers, state, due, info.generator)
            if settings.keep_clear_of_cameras and due % plan.refine_every == 0 and due < plan.steps:
                params["scales"].clamp_max_(widest_scales(params["means"], self._positions))

    @cached_property
    def _positions(self) -> Float[Tensor, "cameras 3"]:
        return torch.stack([view.camera.position for view in self.photos.views])

    def _refine(
        self,
        params: torch.nn.ParameterDict,
        optimizers: surgery.Optimizers,
        state: State,
        step: int,
        generator: torch.Generator,
    ) -> None:
        settings, plan = self.settings, self.plan
        if step == plan.refine_from and settings.depth_reinitialization:
            state.sparse_seeds = ranks.once(lambda: self._seeds_are_sparse(params))
        if state.sparse_seeds and step in (*plan.lift_at, plan.restart_at):
            self._reinitialize(params, optimizers, step, generator)
        else:
            self._densify(params, optimizers, self._judge(params, state, step), generator)
        if step % plan.reset_every == 0 and step < plan.refine_until and not state.sparse_seeds:
            ceiling = math.log(2 * plan.least_opacity / (1 - 2 * plan.least_opacity))
            surgery.replace(params, optimizers, {"opacities": params["opacities"].clamp_max(ceiling)})
        state.statistics = Statistics.zeros(params["means"])

    def _sensitivity_classes(self, params: torch.nn.ParameterDict) -> tuple[Bool[Tensor, "n"], Bool[Tensor, "n"]]:
        """High and medium."""
        sensitivity = params["sensitivities"][:, 0].sigmoid()
        high = sensitivity >= self.settings.high_sensitivity
        return high, (sensitivity > self.settings.low_sensitivity) & ~high

    def _seeds_are_sparse(self, params: torch.nn.ParameterDict) -> bool:
        share = straddling_share(params["scales"], self._sensitivity_classes(params)[1])
        pixels = pixels_per_gaussian(params["opacities"], self.photos)
        learned = self.plan.refine_from >= _STEPS_TO_LEARN_SENSITIVITY
        return (learned and share > self.settings.sparse_seeds_share) or pixels > self.plan.sparse_seeds_pixels

    def _judge(self, params: torch.nn.ParameterDict, state: State, step: int) -> Verdict:
        settings, plan, seen = self.settings, self.plan, state.statistics.of_all_ranks()
        opacity, size = params["opacities"][:, 0].sigmoid(), params["scales"].amax(dim=1).exp() / state.extent
        radius = seen.max_radius * (settings.size_rules and step < plan.screen_sizes_until)

        # Each rule's measure over its threshold: above 1, the Gaussian is due to grow.
        high, medium = self._sensitivity_classes(params)
        high = high * (step % plan.high_every == 0) * seen.max_weight / settings.high_sensitivity_weight
        medium = medium * (step % plan.medium_every == 0) * seen.max_weight / settings.medium_sensitivity_weight
        steep, wide = seen.mean_gradient / plan.gradient_threshold, radius / _SPLIT_RADIUS
        urgency = torch.stack([steep, wide, high, medium]).amax(dim=0)

        split = (size > _SPLIT_ABOVE) | (wide > 1) | (medium > 1)
        if (high > 1).any() and self.maps.scene_sensitivity > settings.busy_scene_share:
            split |= high > 1
        kept = opacity > plan.least_opacity_at(step)
        if settings.size_rules and step > plan.reset_every:
            size_after = torch.where(urgency > 1, size / surgery.SHRINKAGE, size)
            kept &= (size_after <= _PRUNE_ABOVE) & (radius <= _PRUNE_RADIUS)
        kept[opacity.argmax()] = True  # The scene is never pruned to nothing.
        grown = self._within_budget(kept, urgency, seen.views, step)
        return Verdict(*ranks.agreed(torch.stack([kept, grown, split])))

    def _within_budget(
        self, kept: Bool[Tensor, "n"], urgency: Float[Tensor, "n"], views: Float[Tensor, "n"], step: int
    ) -> Bool[Tensor, "n"]:
        """Where room is short, it goes to the most urgent, and sooner to those that mend many views."""
        due = kept & (urgency > 1)
        room = min(self.plan.room_at(step, int(kept.sum())), int(due.sum()))
        priority = torch.where(due, urgency * views.sqrt(), -1)
        return torch.zeros_like(kept).index_fill_(0, priority.topk(room, sorted=False).indices, True)

    def _densify(
        self,
        params: torch.nn.ParameterDict,
        optimizers: surgery.Optimizers,
        verdict: Verdict,
        generator: torch.Generator,
    ) -> None:
        settings, order = self.settings, ranks.agreed(morton_order(params["means"]))
        rows = order.repeat_interleave((verdict.kept.long() + verdict.grown)[order])
        twins = (rows[1:] == rows[:-1]).nonzero()[:, 0, None] + torch.arange(2, device=rows.device)
        split = verdict.split[rows[twins[:, 0]]]
        splits, clones = twins[split], twins[~split]
        surgery.gather(params, optimizers, rows, fresh=torch.cat([splits.flatten(), clones[:, 1]]))
        if settings.split_along_axis:
            surgery.split_along_axis(params, splits)
        else:
            surgery.split_at_random(params, splits, generator)
        if settings.opacity_decline:
            declined = declined_opacity(params["opacities"][clones].sigmoid(), settings.decline_exponent)
            params["opacities"][clones] = declined.logit(1e-6)

    def _reinitialize(
        self, params: torch.nn.ParameterDict, optimizers: surgery.Optimizers, step: int, generator: torch.Generator
    ) -> None:
        gaussians = Gaussians.of(params)

        def start() -> dict[str, Tensor]:
            if step in self.plan.lift_at:
                count = max(len(gaussians) + self.plan.room_at(step, len(gaussians)), self.plan.budget // 2)
                points, colors = lift_points(gaussians, self.photos, count, generator.clone_state())
            else:
                points, colors = gaussians.means, gaussians.base_colors
            return restarted(points.cpu(), colors.cpu(), self.settings) if len(points) else {}

        fresh = {name: tensor.to(gaussians.device) for name, tensor in ranks.once(start).items()}
        surgery.replace(params, optimizers, fresh)
