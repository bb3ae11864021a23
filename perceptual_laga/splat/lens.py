"""The lens that a photo was taken through, and the warps between it and a pinhole camera."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Bool, Complex, Float
from numpy.polynomial.polynomial import polyval
from torch import Tensor
from torch.nn.functional import grid_sample

from perceptual_laga.splat.camera import Camera

WIDEST_ANGLE = math.radians(70)
"""A pinhole image stretches without bound towards 90 degrees from its axis, so wider rays are left out."""
_STRIP = 64

Points = Complex[np.ndarray, "*shape"]
"""x + iy on the plane z = 1."""
Grid = Float[Tensor, "height width 2"]
"""For each pixel of a warped image, its place in the source, whose edges are at -1 and 1."""


@dataclass(frozen=True)
class Lens:
    """The size, intrinsics and distortion of a file on disk, with `Camera`'s conventions and OpenCV's models."""

    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int
    radial: tuple[float, ...] = ()
    """k1, k2, ...: the factors of r², r⁴, ..., where r is the tangent of a ray's angle, or a fisheye's angle itself."""
    tangential: tuple[float, float] = (0.0, 0.0)
    """p1, p2."""
    fisheye: bool = False

    @property
    def distorted(self) -> bool:
        return self.fisheye or any(self.radial) or any(self.tangential)

    def resized(self, width: int, height: int) -> "Lens":
        """The lens of the same photo, saved at another size."""
        return replace(self, **_intrinsics(self._camera(torch.eye(4)).resized(width, height)))

    def pinhole(self, world_to_camera: Float[Tensor, "4 4"]) -> Camera:
        """The camera of the undistorted photo: as large as the file, and as wide as leaves no blank border."""
        camera = self._camera(world_to_camera)
        if not self.distorted:
            return camera
        left, right, top, bottom = self._edges()
        x0, x1, y0, y1 = left.max(), right.min(), top.max(), bottom.min()
        zoom = max(self.width / (self.fx * (x1 - x0)), self.height / (self.fy * (y1 - y0)))
        fx, fy = float(self.fx * zoom), float(self.fy * zoom)
        cx, cy = float(self.width - fx * (x0 + x1)) / 2, float(self.height - fy * (y0 + y1)) / 2
        return replace(camera, fx=fx, fy=fy, cx=cx, cy=cy)

    def covering(self, camera: Camera) -> Camera:
        """A view's `camera`, with pixels added around it until it sees all that the file does."""
        if not self.distorted:
            return camera
        left, right, top, bottom = self._edges()
        cx, cy = float(1 - camera.fx * left.min()), float(1 - camera.fy * top.min())
        width, height = math.ceil(cx + camera.fx * right.max() + 1), math.ceil(cy + camera.fy * bottom.max() + 1)
        return replace(camera, cx=cx, cy=cy, width=width, height=height)

    def undistort(self, photo: Float[Tensor, "channels h w"], camera: Camera) -> Float[Tensor, "channels height width"]:
        """What `camera` sees of a photo that has the file's field of view, at any size."""
        return _sample(photo, _undistorting_grid(self, Lens(**_intrinsics(camera))))

    def distort(self, image: Float[Tensor, "channels h w"], camera: Camera) -> Float[Tensor, "channels height width"]:
        """An image from a `covering` camera, warped to align with the file. Zero beyond `WIDEST_ANGLE`."""
        grid, reached = _distorting_grid(self, Lens(**_intrinsics(camera)))
        return _sample(image, grid) * reached.to(image.device)

    def _camera(self, world_to_camera: Float[Tensor, "4 4"]) -> Camera:
        return Camera(world_to_camera, **_intrinsics(self))

    def _bend(self, points: Points) -> Points:
        """Where the lens puts the rays that a pinhole would put at `points`."""
        return _with_radius(points, self._bent_radius(np.abs(points))) + self._decentring(points)

    def _unbend(self, bent: Points) -> Points:
        """The inverse of `_bend`. It stops where a fitted polynomial folds back, as iterative solvers do not."""
        radii = np.tan(np.linspace(0, WIDEST_ANGLE, 4096))
        bent_radii = self._bent_radius(radii)
        rising = np.logical_and.accumulate(np.diff(bent_radii, prepend=-1) > 0)
        points = np.zeros_like(bent)
        for _ in range(5 if any(self.tangential) else 1):
            centred = bent - self._decentring(points)
            points = _with_radius(centred, np.interp(np.abs(centred), bent_radii[rising], radii[rising]))
        return points

    def _bent_radius(self, radius: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
        r = np.arctan(radius) if self.fisheye else radius
        return r * polyval(r * r, (1, *self.radial))

    def _decentring(self, points: Points) -> Points:
        """Brown's tangential term, in complex form."""
        p = complex(*reversed(self.tangential))
        return 2 * p * np.abs(points) ** 2 + p.conjugate() * points**2

    def _edges(self) -> tuple[Float[np.ndarray, "samples"], ...]:
        """Where a pinhole sees the file's edges: x along the left and right ones, y along the top and bottom."""
        x = (np.linspace(0, self.width, 65) - self.cx) / self.fx
        y = (np.linspace(0, self.height, 65) - self.cy) / self.fy
        rays = self._unbend(np.stack([x[0] + 1j * y, x[-1] + 1j * y, x + 1j * y[0], x + 1j * y[-1]]))
        return rays[0].real, rays[1].real, rays[2].imag, rays[3].imag


def _intrinsics(of: Camera | Lens) -> dict:
    return {name: getattr(of, name) for name in ("fx", "fy", "cx", "cy", "width", "height")}


def _with_radius(points: Points, radius: Float[np.ndarray, "*shape"]) -> Points:
    return points * (radius / np.maximum(np.abs(points), 1e-12))


def _pixel_centres(of: Lens) -> Iterator[Points]:
    """In strips of rows: a whole large photo would take gigabytes for each step of the arithmetic."""
    x, y = (np.arange(of.width) + 0.5 - of.cx) / of.fx, (np.arange(of.height) + 0.5 - of.cy) / of.fy
    return (x + 1j * y[top : top + _STRIP, None] for top in range(0, of.height, _STRIP))


# A capture's photos mostly share one lens, and its grids cost far more than sampling them does.
@functools.lru_cache(maxsize=4)
def _undistorting_grid(lens: Lens, pinhole: Lens) -> Grid:
    return torch.cat([_grid(lens._bend(strip), lens) for strip in _pixel_centres(pinhole)])


@functools.lru_cache(maxsize=1)
def _distorting_grid(lens: Lens, pinhole: Lens) -> tuple[Grid, Bool[Tensor, "height width"]]:
    """Also gives the pixels of the file that some ray reaches."""
    grid, reached = torch.empty(lens.height, lens.width, 2), torch.ones(lens.height, lens.width, dtype=torch.bool)
    for bent, places, rays in zip(_pixel_centres(lens), grid.split(_STRIP), reached.split(_STRIP), strict=True):
        straight = lens._unbend(bent) if lens.distorted else bent
        places[:] = _grid(straight, pinhole)
        if lens.distorted:
            rays[:] = torch.from_numpy(np.abs(lens._bend(straight) - bent) * lens.fx < 1)
    return grid, reached


def _grid(at: Points, of: Lens) -> Grid:
    x, y = (at.real * of.fx + of.cx) / of.width, (at.imag * of.fy + of.cy) / of.height
    return 2 * torch.from_numpy(np.stack([x, y], axis=-1, dtype=np.float32)) - 1


def _sample(image: Float[Tensor, "channels h w"], grid: Grid) -> Float[Tensor, "channels height width"]:
    return grid_sample(image[None], grid[None].to(image), padding_mode="border", align_corners=False)[0]
