"""Perceptual-GS's densification, as a gsplat `Strategy`."""

import math
from dataclasses import dataclass

import torch
from gsplat.strategy import Strategy
from gsplat.utils import normalized_quat_to_rotmat
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from perceptual_laga.compute import Rendering
from perceptual_laga.perceptual import surgery
from perceptual_laga.perceptual.plan import Plan
from perceptual_laga.perceptual.reinitialization import lift_points, seeds_are_sparse
from perceptual_laga.perceptual.seeding import from_points, morton_order
from perceptual_laga.perceptual.sensitivity import SensitivityMaps
from perceptual_laga.perceptual.settings import ReconstructionSettings
from perceptual_laga.splat.camera import Camera
from perceptual_laga.splat.gaussians import SH_C0, Gaussians
from perceptual_laga.splat.photos import Photos

HIGH, LOW = 0.9, 0.3
"""Sensitivities from HIGH up are high, and those between the two are medium."""
_BUSY_SCENE = 0.85
_SPLIT_ABOVE = 0.01
_DAMPING_DEPTH = 0.37


def declined_opacity(alpha: Tensor) -> Tensor:
    """The opacity of each of two clones, which together are a little more transparent than the original."""
    return 1 - (1 - alpha**1.2).sqrt()


@dataclass
class State:
    """What the strategy has learned. The tensors are for each Gaussian, over the views since the last densification."""

    extent: float
    """The size of the scene, in the training frame."""
    sparse_seeds: bool
    gradient: Float[Tensor, "n"]
    views: Float[Tensor, "n"]
    max_weight: Float[Tensor, "n"]
    """The largest of its summed blend weights, in pixels of the full-size photos."""

    def restart(self, count: int) -> None:
        self.gradient, self.views, self.max_weight = (self.views.new_zeros(count) for _ in range(3))


@dataclass(frozen=True)
class Observation:
    """One training step, after its backward pass."""

    rendering: Rendering
    camera: Camera
    pixel_area: float
    """Of one rendered pixel, in pixels of the full-size photo."""
    generator: torch.Generator


@dataclass
class PerceptualStrategy(Strategy):
    """Adds Gaussians where the gradient is large, as 3DGS does, and where the eye is sensitive, within a budget."""

    settings: ReconstructionSettings
    plan: Plan
    photos: Photos
    maps: SensitivityMaps

    def initialize_state(self, params: torch.nn.ParameterDict) -> State:
        means = params["means"].detach()
        positions = torch.stack([view.camera.position for view in self.photos.views]).to(means)
        centre = positions.mean(dim=0)
        # 3DGS takes the cameras' radius, which says nothing of the scene when they stand close together.
        extent = max(1.1 * (positions - centre).norm(dim=1).max(), 0.5 * (means - centre).norm(dim=1).median())
        return State(float(extent), False, *(means.new_zeros(len(means)) for _ in range(3)))

    @torch.no_grad()
    def step_post_backward(
        self, params: torch.nn.ParameterDict, optimizers: surgery.Optimizers, state: State, step: int, info: Observation
    ) -> None:
        plan = self.plan
        if step > plan.refine_until:
            return
        self._observe(params, state, info)
        if step % plan.refine_every or step < plan.refine_from:
            return
        if step == plan.refine_from and self.settings.depth_reinitialization:
            state.sparse_seeds = seeds_are_sparse(params["scales"], self._sensitivity_classes(params)[1])
        if state.sparse_seeds and step in (*plan.lift_at, plan.restart_at):
            self._reinitialize(params, optimizers, step, info.generator)
        else:
            self._densify(params, optimizers, state, step, info.generator)
        if step % plan.reset_every == 0 and step < plan.refine_until and not state.sparse_seeds:
            ceiling = math.log(2 * plan.least_opacity / (1 - 2 * plan.least_opacity))
            surgery.replace(params, optimizers, {"opacities": params["opacities"].clamp_max(ceiling)})
        state.restart(len(params["means"]))

    def _observe(self, params: torch.nn.ParameterDict, state: State, info: Observation) -> None:
        seen, camera = info.rendering.footprints(), info.camera
        x, y = (seen.absolute_gradient if self.settings.use_absgrad else seen.gradient).unbind(dim=1)
        # Thresholds are for an image that spans -1 to 1.
        gradient = torch.hypot(x * (camera.width / 2), y * (camera.height / 2)).nan_to_num_(0, 0, 0)
        weight, say = seen.weight * info.pixel_area, seen.radius > 0
        if self.settings.pixel_weighted_gradient:
            depths = camera.project(params["means"])[1]
            gradient, say = gradient * (depths / (_DAMPING_DEPTH * state.extent)).square().clamp_max(1), weight
        state.gradient += gradient * say
        state.views += say
        state.max_weight.clamp_min_(weight)

    def _sensitivity_classes(self, params: torch.nn.ParameterDict) -> tuple[Bool[Tensor, "n"], Bool[Tensor, "n"]]:
        sensitivity = params["sensitivities"][:, 0].sigmoid()
        return sensitivity >= HIGH, (sensitivity > LOW) & (sensitivity < HIGH)

    def _densify(
        self,
        params: torch.nn.ParameterDict,
        optimizers: surgery.Optimizers,
        state: State,
        step: int,
        generator: torch.Generator,
    ) -> None:
        settings, plan = self.settings, self.plan
        opacity = params["opacities"][:, 0].sigmoid()
        # The most opaque one always stays, so that the scene is never pruned to nothing.
        kept = (opacity > plan.least_opacity) | (opacity == opacity.max())

        # Each rule's measure over its threshold: above 1 is due, and the highest go first when room is short.
        gradient = state.gradient / state.views.clamp_min(1e-9) / plan.gradient_threshold
        high, medium = self._sensitivity_classes(params)
        high = high * (step % plan.high_every == 0) * state.max_weight / settings.high_sensitivity_weight
        medium = medium * (step % plan.medium_every == 0) * state.max_weight / settings.medium_sensitivity_weight
        urgency = kept * torch.maximum(gradient, torch.maximum(high, medium))
        room = min(plan.room_at(step, int(kept.sum())), int((urgency > 1).sum()))
        grown = torch.zeros_like(kept).index_fill_(0, urgency.topk(room, sorted=False).indices, True)

        split = (params["scales"].amax(dim=1).exp() > _SPLIT_ABOVE * state.extent) | (medium > 1)
        if (high > 1).any() and self.maps.scene_sensitivity > _BUSY_SCENE:
            split |= high > 1

        order = morton_order(params["means"])
        rows = order.repeat_interleave((kept.long() + grown)[order])
        twins = (rows[1:] == rows[:-1]).nonzero()[:, 0, None] + torch.arange(2, device=rows.device)
        splits, clones = twins[split[rows[twins[:, 0]]]], twins[~split[rows[twins[:, 0]]]]
        surgery.gather(params, optimizers, rows, fresh=torch.cat([splits.flatten(), clones[:, 1]]))
        if settings.split_along_axis:
            _split_along_axis(params, splits)
        else:
            _split_at_random(params, splits, generator)
        if settings.opacity_decline:
            params["opacities"][clones] = declined_opacity(params["opacities"][clones].sigmoid()).logit(1e-6)

    def _reinitialize(
        self, params: torch.nn.ParameterDict, optimizers: surgery.Optimizers, step: int, generator: torch.Generator
    ) -> None:
        gaussians = Gaussians.of(params)
        if step in self.plan.lift_at:
            count = max(len(gaussians) + self.plan.room_at(step, len(gaussians)), self.plan.budget // 2)
            points, colors = lift_points(gaussians, self.photos, count, generator)
        else:
            points, colors = gaussians.means, 0.5 + SH_C0 * gaussians.features_dc
        if len(points):
            order = morton_order(points)
            surgery.replace(params, optimizers, from_points(points[order], colors[order], self.settings))


def _move(params: torch.nn.ParameterDict, rows: Int[Tensor, "n"], offsets: Float[Tensor, "n 3"]) -> None:
    """`offsets` count standard deviations along each Gaussian's own axes."""
    rotations = normalized_quat_to_rotmat(functional.normalize(params["quats"][rows]))
    params["means"][rows] += (rotations * (offsets * params["scales"][rows].exp())[:, None]).sum(dim=2)


def _split_at_random(params: torch.nn.ParameterDict, twins: Int[Tensor, "n 2"], generator: torch.Generator) -> None:
    """3DGS: each twin is drawn from their Gaussian, and shrunk."""
    rows = twins.flatten()
    _move(params, rows, torch.randn(len(rows), 3, generator=generator).to(rows.device))
    params["scales"][rows] -= math.log(1.6)


def _split_along_axis(params: torch.nn.ParameterDict, twins: Int[Tensor, "n 2"]) -> None:
    """Two halves side by side, which keep the Gaussian's variance along that axis (0.8^2 + 0.6^2 = 1)."""
    for rows, side in zip(twins.T, (0.8, -0.8), strict=True):
        longest = functional.one_hot(params["scales"][rows].argmax(dim=1), 3).bool()
        _move(params, rows, side * longest)
        params["scales"][rows] += torch.where(longest, math.log(0.6), math.log(0.88))
        params["opacities"][rows] = (0.7 * params["opacities"][rows].sigmoid()).logit(1e-6)
