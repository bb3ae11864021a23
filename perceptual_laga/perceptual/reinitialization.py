"""Scene-adaptive depth reinitialisation: a dense start for scenes whose seed points are too sparse."""

from statistics import fmean

import torch
from gsplat.utils import normalized_quat_to_rotmat
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn import functional

from perceptual_laga import compute
from perceptual_laga.perceptual.seeding import from_points, morton_order
from perceptual_laga.perceptual.settings import ReconstructionSettings
from perceptual_laga.splat.gaussians import Gaussians
from perceptual_laga.splat.photos import Photos

_SOLID = 0.2
_MOST_PHOTOS, _WIDE_EVERY = 200, 30


def straddling_share(scales: Float[Tensor, "n 3"], medium: Bool[Tensor, "n"]) -> float:
    """How many of the largest quarter of the Gaussians each cover both detail and smooth surface."""
    largest = scales.amax(dim=1).topk(-(-len(scales) // 4)).indices
    return medium[largest].float().mean().item()


def pixels_per_gaussian(opacities: Float[Tensor, "n 1"], photos: Photos) -> float:
    """A photo's pixels for each Gaussian that has found a surface, going by its opacity."""
    solid = int((opacities.sigmoid() > _SOLID).sum())
    return fmean(view.camera.width * view.camera.height for view in photos.views) / max(1, solid)


def restarted(
    points: Float[Tensor, "n 3"], colors: Float[Tensor, "n 3"], settings: ReconstructionSettings
) -> dict[str, Tensor]:
    """New Gaussians at the points. A few are as wide as if they were alone, to close the gaps between the rest."""
    order = morton_order(points)
    points, colors = points[order], colors[order]
    tensors = from_points(points, colors, settings)
    if settings.initial_scale is None:
        for name, wide in from_points(points[::_WIDE_EVERY], colors[::_WIDE_EVERY], settings, guessed=True).items():
            tensors[name][::_WIDE_EVERY] = wide
    return tensors


def peak_depths(gaussians: Gaussians, origin: Float[Tensor, "3"], rays: Float[Tensor, "n 3"]) -> Float[Tensor, "n"]:
    """The t at which each Gaussian is densest along its own ray, origin + t * ray."""
    whiten = normalized_quat_to_rotmat(functional.normalize(gaussians.quats)) / gaussians.scales.exp()[:, None]
    direction, centre = (torch.einsum("ni,nij->nj", vector, whiten) for vector in (rays, gaussians.means - origin))
    return (direction * centre).sum(dim=1) / direction.square().sum(dim=1)


def lift_points(
    gaussians: Gaussians, photos: Photos, count: int, generator: torch.Generator
) -> tuple[Float[Tensor, "n 3"], Float[Tensor, "n 3"]]:
    """Up to `count` points where pixels meet their heaviest Gaussians, and the pixels' colours."""
    indices = torch.randperm(len(photos), generator=generator)[: min(_MOST_PHOTOS, count)].tolist()
    points, colors = [], []
    for index in indices:
        camera = photos.views[index].camera.within(800)
        pixels, heaviest = photos.load(index, camera), compute.heaviest(gaussians, camera, 1)
        chance = compute.render(gaussians, camera, sh_degree=0).alpha.cpu() * (heaviest.weights[..., 0] > 0).cpu()
        for weight in (pixels.keep, pixels.alpha):
            chance = chance if weight is None else chance * weight
        if not (drawn := min(count // len(indices), int(chance.count_nonzero()))):
            continue
        chosen = chance.flatten().multinomial(drawn, generator=generator)
        colors.append(pixels.rgb.flatten(1)[:, chosen].T.to(gaussians.device) / 255)
        chosen, origin = chosen.to(gaussians.device), camera.position.to(gaussians.device)
        rays = camera.directions(torch.stack([chosen % camera.width, chosen // camera.width], dim=1) + 0.5)
        points.append(origin + rays * peak_depths(gaussians[heaviest.ids.flatten()[chosen]], origin, rays)[:, None])
    lifted, tints = (torch.cat([gaussians.means[:0], *parts]) for parts in (points, colors))
    finite = lifted.isfinite().all(dim=1)
    return lifted[finite], tints[finite]
