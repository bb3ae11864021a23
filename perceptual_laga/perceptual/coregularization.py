"""CoR-GS: few photos can be fitted in many wrong ways, and two sets of Gaussians seldom go wrong alike."""

import copy
from dataclasses import replace
from functools import partial

import torch
from jaxtyping import Bool, Float
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from torch import Tensor

from perceptual_laga import compute, ranks
from perceptual_laga.perceptual import surgery
from perceptual_laga.perceptual.settings import FEW_PHOTOS, ReconstructionSettings
from perceptual_laga.perceptual.training import Reconstruction
from perceptual_laga.splat.camera import Camera
from perceptual_laga.splat.gaussians import INVISIBLE, Gaussians
from perceptual_laga.splat.photos import Photos
from perceptual_laga.storage import Payload

_AGREE_EVERY = 3
"""In steps. Every step, as CoR-GS has it, costs half as much again and gives no more."""
_NEIGHBOURS = 2
_JITTER = 0.15
"""Of a pseudo-view's position, as a share of the distance between its two cameras."""
_PRUNE_EVERY = 5
"""In densifications."""
_APART = 0.05
"""A Gaussian is unmatched if the other set's nearest is this far off, as a share of the way to the nearest camera."""


def pseudo_view(cameras: list[Camera], generator: torch.Generator) -> Camera:
    """A camera somewhere between a random one and one of its nearest neighbours."""
    positions = torch.stack([camera.position for camera in cameras])
    first = int(torch.randint(len(cameras), (), generator=generator))
    neighbours = (positions - positions[first]).norm(dim=1).argsort()[: _NEIGHBOURS + 1][min(1, len(cameras) - 1) :]
    second = int(neighbours[torch.randint(len(neighbours), (), generator=generator)])
    share, way = torch.rand((), generator=generator).item(), positions[second] - positions[first]
    position = positions[first] + share * way + _JITTER * way.norm() * torch.randn(3, generator=generator)
    turns = Rotation.from_matrix([cameras[index].world_to_camera[:3, :3].numpy() for index in (first, second)])
    pose = torch.eye(4)
    pose[:3, :3] = torch.from_numpy(turns.mean([1 - share, share]).as_matrix())
    pose[:3, 3] = -pose[:3, :3] @ position
    return replace(cameras[first], world_to_camera=pose)


def unmatched(means: Float[Tensor, "n 3"], others: Float[Tensor, "m 3"], cameras: list[Camera]) -> Bool[Tensor, "n"]:
    """The Gaussians that have no near neighbour in the other set. On the CPU."""
    positions = torch.stack([camera.position for camera in cameras])
    trees = KDTree(others.cpu(), balanced_tree=False, compact_nodes=False), KDTree(positions)
    apart, away = (tree.query(means.cpu(), workers=torch.get_num_threads())[0] for tree in trees)
    return torch.from_numpy(apart > _APART * away)


class CoRegularized(Reconstruction):
    """Trains a partner beside `params`, from the same seeds but with other luck, and holds the two to agree."""

    def __init__(
        self, params: torch.nn.ParameterDict, photos: Photos, settings: ReconstructionSettings, steps: int, seed: int
    ) -> None:
        super().__init__(params, photos, settings, steps, seed)
        self.partner = Reconstruction(copy.deepcopy(params), photos, settings, steps, seed + 1)
        self.partner.maps = self.partner.strategy.maps = self.maps
        self._cameras = [view.camera for view in photos.views]

    def describe(self) -> str:
        return f"{super().describe()} A second set of Gaussians co-regularises them."

    def step(self) -> Float[Tensor, ""]:
        plan, step = self.plan, self.steps_done + 1
        if step > plan.refine_from and step // ranks.count() % _AGREE_EVERY == 0:
            self._agree_at_a_pseudo_view(step)
        every = _PRUNE_EVERY * plan.refine_every
        if any(plan.refines_at(due) and due % every == 0 for due in range(step, step + ranks.count())):
            self._co_prune()
        self.partner.step()
        return super().step()

    def _agree_at_a_pseudo_view(self, step: int) -> None:
        """Each set takes the other's render for a photo."""
        generator, sets = self.generator(2, step + ranks.index()), (self, self.partner)
        camera = self.plan.camera_at(step, pseudo_view(self._cameras, generator))
        render = partial(compute.render, sh_degree=self.plan.sh_degree_at(step), background=self.background(generator))
        images = [render(Gaussians.of(own.params), camera).image for own in sets]
        for own, image, other in zip(sets, images, reversed(images), strict=True):
            own.descend(image, compute.image_loss(image, other.detach(), self.loss_weights(0))[1])

    @torch.no_grad()
    def _co_prune(self) -> None:
        """Makes them invisible just before a densification, which then prunes them and spends their room."""
        for own, other in ((self.params, self.partner.params), (self.partner.params, self.params)):
            lonely = ranks.once(partial(unmatched, own["means"].detach(), other["means"].detach(), self._cameras))
            own["opacities"][lonely] = INVISIBLE

    def state_dict(self) -> Payload:
        partner = self.partner.state_dict() | {"params": dict(self.partner.params.state_dict())}
        return super().state_dict() | {"partner": partner}

    def load_state_dict(self, stored: Payload) -> None:
        super().load_state_dict(stored)
        tensors = {name: tensor.to(self.device) for name, tensor in stored["partner"]["params"].items()}
        surgery.replace(self.partner.params, self.partner.optimizers, tensors)
        self.partner.load_state_dict(stored["partner"])
        self.partner.steps_done = self.steps_done  # It is ahead if the job broke between their steps.


def reconstruction(
    params: torch.nn.ParameterDict, photos: Photos, settings: ReconstructionSettings, steps: int, seed: int
) -> Reconstruction:
    """With a partner if the settings ask for one, or leave it open and the photos are few."""
    few = len(photos) <= FEW_PHOTOS
    kind = CoRegularized if (few if settings.co_regularize is None else settings.co_regularize) else Reconstruction
    return kind(params, photos, settings, steps, seed)
