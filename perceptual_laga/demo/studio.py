"""Photographs surfaces. Shadows and ambient occlusion are worked out once, at the vertices, so all views agree."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import open3d as o3d
import torch
from jaxtyping import Float, Int, UInt8
from numpy.random import Generator
from scipy.stats import qmc
from torch import Tensor
from torch.nn import functional

from perceptual_laga.demo.shapes import Surface, unit
from perceptual_laga.splat.camera import Camera

GAMMA = 2.2
LAMP, LAMP_RADIUS = np.array([0.85, -0.7, 1.35], np.float32), 0.18
LAMP_COLOR, SKY_COLOR = np.array([0.72, 0.67, 0.58]), np.array([0.62, 0.65, 0.7])
SKY_DISTANCE = 0.4
"""Only what is nearer than this hides the ambient light."""
BOUNCE = 0.2
"""The share of ambient light that reaches even a corner."""

_shared = o3d.core.Tensor.from_numpy


@dataclass(frozen=True)
class Hits:
    """What lies at the centre of each pixel."""

    surfaces: Int[np.ndarray, "height width"]
    points: Float[np.ndarray, "height width 3"]


class Studio:
    """Surfaces that enclose the cameras, as one lit triangle mesh. `light_rays` trades time for smooth shadows."""

    def __init__(self, surfaces: Sequence[Surface], light_rays: int, rng: Generator) -> None:
        sizes = [surface.points[..., 0].size for surface in surfaces]
        starts = np.cumsum([0, *sizes[:-1]])
        triangles = [start + _triangles(surface) for start, surface in zip(starts, surfaces, strict=True)]
        self._triangles = torch.from_numpy(np.concatenate(triangles))
        self._owners = np.repeat(np.arange(len(surfaces)), [len(some) for some in triangles])
        points, normals = _vertices([s.points for s in surfaces]), _vertices([s.normals for s in surfaces])
        self._mesh = o3d.t.geometry.RaycastingScene(torch.get_num_threads())
        self._mesh.add_triangles(_shared(points), _shared(self._triangles.numpy().astype(np.uint32)))

        noisy = np.split(self._light(points, normals, light_rays, rng), starts[1:])
        grids = [some.reshape(*s.points.shape[:2], 2) for some, s in zip(noisy, surfaces, strict=True)]
        lamp, sky = _vertices([cv2.GaussianBlur(grid, (3, 3), 0.8) for grid in grids]).T[..., None]
        light = lamp * LAMP_COLOR + (BOUNCE + (1 - BOUNCE) * sky) * SKY_COLOR
        gloss = np.repeat([surface.gloss for surface in surfaces], sizes)[:, None] * np.sqrt(lamp)
        self._atlas, places = _atlas(surfaces)
        self._attributes = torch.from_numpy(np.hstack([places, light, gloss, normals, unit(LAMP - points)])).float()

    def _light(
        self, points: Float[np.ndarray, "n 3"], normals: Float[np.ndarray, "n 3"], rays: int, rng: Generator
    ) -> Float[np.ndarray, "n 2"]:
        """How much of the lamp, and how much of the ambient light, falls on each point."""
        origins = points + 4e-4 * normals
        shift = rng.random((len(points), 2), np.float32)  # Turns the bands of a shared pattern into fine noise.
        light = np.zeros((len(points), 2), np.float32)
        for sample in qmc.Halton(2, scramble=False).random(rays).astype(np.float32):
            height, turn = ((sample + shift) % 1).T
            radius, angle = 2 * np.sqrt(height * (1 - height)), 2 * np.pi * turn
            sphere = np.stack([radius * np.cos(angle), radius * np.sin(angle), 2 * height - 1], axis=1)
            to_lamp, to_sky = LAMP + LAMP_RADIUS * sphere - origins, SKY_DISTANCE * unit(normals + sphere)
            for total, step in zip(light.T, (to_lamp, to_sky), strict=True):
                rays_out = _shared(np.hstack([origins, step]))
                total += ~self._mesh.test_occlusions(rays_out, tfar=1.0, nthreads=torch.get_num_threads()).numpy()
        light[:, 0] *= (unit(LAMP - points) * normals).sum(1).clip(0)
        return light / rays

    def _cast(self, camera: Camera) -> tuple[Tensor, dict[str, np.ndarray]]:
        intrinsics, pose = (_shared(matrix.double().numpy()) for matrix in (camera.intrinsics, camera.world_to_camera))
        rays = self._mesh.create_rays_pinhole(intrinsics, pose, camera.width, camera.height)
        found = {key: value.numpy() for key, value in self._mesh.cast_rays(rays, torch.get_num_threads()).items()}
        # A ray can slip through the crack where two walls meet. It takes the last triangle, which is a wall's.
        found["primitive_ids"] = found["primitive_ids"].clip(max=len(self._triangles) - 1).astype(np.int64)
        return torch.from_numpy(rays.numpy()[..., 3:]), found

    def hits(self, camera: Camera) -> Hits:
        directions, found = self._cast(camera)
        points = camera.position.numpy() + found["t_hit"][..., None] * directions.numpy()
        return Hits(self._owners[found["primitive_ids"]], points)

    def photo(self, camera: Camera) -> UInt8[np.ndarray, "height width 3"]:
        """Four rays a pixel, with Blinn and Phong's highlight."""
        fine = camera.resized(2 * camera.width, 2 * camera.height)
        directions, found = self._cast(fine)
        corners = self._triangles.index_select(0, torch.from_numpy(found["primitive_ids"]).flatten())
        u, v = torch.from_numpy(found["primitive_uvs"]).view(-1, 2).T
        shares = torch.stack([1 - u - v, u, v], dim=1)
        blended = functional.embedding_bag(corners, self._attributes, per_sample_weights=shares, mode="sum")
        place, light, gloss, normal, to_lamp = blended.T.contiguous().split([2, 3, 1, 3, 3])

        halfway = to_lamp - _unit_columns(directions.reshape(-1, 3).T.contiguous())
        facing = (_unit_columns(normal) * _unit_columns(halfway)).sum(0)
        x, y = place.view(2, fine.height, fine.width).numpy()
        albedo = torch.from_numpy(cv2.remap(self._atlas, x, y, cv2.INTER_LINEAR)).view(-1, 3).T
        radiance = light * albedo + gloss * torch.exp(70 * (facing - 1).clamp(min=-0.5))
        pixels = functional.avg_pool2d(radiance.clamp(0, 1).view(3, fine.height, fine.width), 2)
        return (255 * pixels ** (1 / GAMMA)).round().byte().permute(1, 2, 0).contiguous().numpy()


def _unit_columns(vectors: Float[Tensor, "3 n"]) -> Float[Tensor, "3 n"]:
    return vectors * (vectors.square().sum(0) + 1e-12).rsqrt()


def _vertices(grids: Sequence[np.ndarray]) -> Float[np.ndarray, "vertices channels"]:
    return np.concatenate([grid.reshape(-1, grid.shape[-1]) for grid in grids], dtype=np.float32)


def _triangles(surface: Surface) -> Int[np.ndarray, "triangles 3"]:
    rows, columns = surface.points.shape[:2]
    first = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1]
    return (first[..., None] + (0, 1, columns + 1, 0, columns + 1, columns)).reshape(-1, 3)


def _atlas(surfaces: Sequence[Surface]) -> tuple[Float[np.ndarray, "height width 3"], Float[np.ndarray, "vertices 2"]]:
    """All the textures one above another, in linear light, and each vertex's (x, y) among them."""
    heights, widths, _ = np.array([surface.texture.shape for surface in surfaces]).T
    atlas = np.zeros((heights.sum(), widths.max(), 3), np.float32)
    places = []
    for surface, end, height, width in zip(surfaces, heights.cumsum(), heights, widths, strict=True):
        atlas[end - height : end, :width] = surface.texture**GAMMA
        rows, columns = surface.points.shape[:2]
        places.append(
            np.dstack(np.meshgrid(np.linspace(0, width - 1, columns), np.linspace(end - height, end - 1, rows)))
        )
    return atlas, _vertices(places)
