"""The Gaussians that training starts from."""

import logging

import torch
from jaxtyping import Float
from scipy.spatial import KDTree
from torch import Tensor

from perceptual_laga.perceptual.plan import check, gaussian_budget
from perceptual_laga.perceptual.settings import ReconstructionSettings
from perceptual_laga.slices import thinned
from perceptual_laga.splat.camera import Camera
from perceptual_laga.splat.capture import Capture
from perceptual_laga.splat.gaussians import Gaussians, dc_of
from perceptual_laga.splat.photos import Photos

logger = logging.getLogger(__name__)

_FEWEST_SEEDS, _SCATTERED_SEEDS = 50, 30_000
_MEASURED, _GUESSED = (0.5, 0.3), (1.0, 0.1)
"""The scale and opacity of seeds. Those that may hang in the air must be faint, or they stay there as haze."""
_SENSITIVITY = 0.1
_DARKEST = 0.02
"""Colours are clamped at zero, where they get no gradient: a black seed would stay black."""


def seed_parameters(
    capture: Capture, settings: ReconstructionSettings, device: torch.device, seed: int
) -> torch.nn.ParameterDict:
    """splatfacto's six parameters and `sensitivities`, from the seed points if enough of them are in view."""
    check(settings)
    generator, photos = torch.Generator().manual_seed(seed), capture.photos.training()
    points, colors = capture.points, capture.colors / 255
    sample = points[thinned(len(points), 5000)].unique(dim=0)
    in_view = torch.stack([_in_view(sample, view.camera) for view in photos.views]).any(dim=0)
    if guessed := int(in_view.sum()) < _FEWEST_SEEDS:
        logger.warning(
            "The capture has too few seed points in view, so training starts from points scattered along its rays."
        )
        points, colors = _scatter(photos, generator)
    elif (colors == colors[0]).all():
        colors = _colors_from_photos(points, photos)
    chosen = torch.randperm(len(points), generator=generator)[: gaussian_budget(settings, device.type)]
    chosen = chosen[morton_order(points[chosen])]
    tensors = from_points(points[chosen].to(device), colors[chosen].to(device), settings, guessed)
    return torch.nn.ParameterDict(tensors)


def from_points(
    points: Float[Tensor, "n 3"], colors: Float[Tensor, "n 3"], settings: ReconstructionSettings, guessed: bool = False
) -> dict[str, Tensor]:
    """Round, faint Gaussians, sized by the distance to their three nearest neighbours."""
    scale, opacity = _GUESSED if guessed else _MEASURED
    places, count = points.cpu().numpy(), len(points)
    distances, _ = KDTree(places).query(places, k=[2, 3, 4], workers=torch.get_num_threads())
    width = torch.from_numpy(distances).to(points).square().mean(dim=1).sqrt()
    usable = width.isfinite() & (width > 0)
    width = width.where(usable, width[usable].median() if usable.any() else 0.01)
    gaussians = Gaussians(
        means=points.clone(),
        scales=((settings.initial_scale or scale) * width).log()[:, None].repeat(1, 3),
        quats=points.new_tensor([1, 0, 0, 0]).repeat(count, 1),
        opacities=points.new_full((count, 1), settings.initial_opacity or opacity).logit(),
        features_dc=dc_of(colors.clamp_min(_DARKEST)),
        features_rest=points.new_zeros(count, (settings.sh_degree + 1) ** 2 - 1, 3),
    )
    return gaussians.tensors() | {"sensitivities": points.new_full((count, 1), _SENSITIVITY).logit()}


def morton_order(points: Float[Tensor, "n 3"]) -> Tensor:
    """An order along a Z-curve, in which a view's Gaussians lie in long runs of memory."""
    centred = points - points.median(dim=0).values
    radius = centred.abs().median() + 1e-12
    cells = (511.5 * (1 + centred / (centred.abs() + 3 * radius))).long()
    for shift, mask in ((16, 0x030000FF), (8, 0x0300F00F), (4, 0x030C30C3), (2, 0x09249249)):
        cells = (cells | cells << shift) & mask
    return (cells[:, 0] | cells[:, 1] << 1 | cells[:, 2] << 2).int().argsort(stable=True)


def _in_view(points: Float[Tensor, "n 3"], camera: Camera) -> Tensor:
    pixels, depths = camera.project(points)
    return (depths > 0) & ((pixels >= 0) & (pixels < pixels.new_tensor([camera.width, camera.height]))).all(dim=1)


def _glimpses(photos: Photos) -> list[tuple[Camera, Float[Tensor, "height width 3"]]]:
    """Up to 50 of the photos, small."""
    some = photos.thinned(50)
    cameras = [view.camera.within(256) for view in some.views]
    return [(camera, some.load(index, camera).rgb.permute(1, 2, 0) / 255) for index, camera in enumerate(cameras)]


def _colors_from_photos(points: Float[Tensor, "n 3"], photos: Photos) -> Float[Tensor, "n 3"]:
    """For a cloud saved without colour: the mean of the pixels that each point falls on."""
    totals, counts = torch.full_like(points, 0.5e-3), torch.full((len(points), 1), 1e-3)
    for camera, rgb in _glimpses(photos):
        seen = _in_view(points, camera)
        x, y = camera.project(points[seen])[0].long().T
        totals[seen] += rgb[y.clamp(0, camera.height - 1), x.clamp(0, camera.width - 1)]
        counts[seen] += 1
    return totals / counts


def _focus_distance(cameras: list[Camera]) -> float:
    """How far the cameras are from the point nearest to all their axes, or a guess if they look the same way."""
    positions = torch.stack([camera.position for camera in cameras])
    axes = torch.stack([camera.world_to_camera[2, :3] for camera in cameras])
    across = torch.eye(3) - axes[:, :, None] * axes[:, None]
    focus = torch.linalg.solve(across.mean(dim=0) + 1e-4 * torch.eye(3), (across @ positions[..., None]).mean(dim=0))
    distance = ((focus[:, 0] - positions) * axes).sum(dim=1).median().item()
    return distance if distance > 0.2 else 3.0  # The training frame puts the cameras in the unit cube.


def _scatter(photos: Photos, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Points along random rays, around the depth that the cameras look at, with their pixels' colours."""
    distance = _focus_distance([view.camera for view in photos.views])
    glimpses, points, colors = _glimpses(photos), [], []
    for camera, rgb in glimpses:
        count = min(_SCATTERED_SEEDS // len(glimpses), camera.width * camera.height // 16 + 1)
        x, y = (torch.randint(size, (count,), generator=generator) for size in (camera.width, camera.height))
        depths = distance * (0.4 * torch.randn(count, 1, generator=generator)).exp()
        points.append(camera.position + depths * camera.directions(torch.stack([x, y], dim=1) + 0.5))
        colors.append(rgb[y, x])
    return torch.cat(points), torch.cat(colors)
