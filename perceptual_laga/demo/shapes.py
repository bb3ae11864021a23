"""Painted surfaces, and the few shapes that everything in the demo is made of. Lengths are in metres, and z is up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.interpolate import Akima1DInterpolator
from scipy.spatial.transform import Rotation

Grid = Float[np.ndarray, "rows columns 3"]
"""A surface's points. Seen from outside, columns run to the right and rows run upwards."""
Paint = ArrayLike | Callable[[Grid], Grid]
"""sRGB in 0..1: one colour, a picture that is stretched over the grid, or a function of position."""

_TURN = np.linspace(0, 2 * np.pi, 49)
_POINT = 1e-4  # A ring of no radius would have no normals.


@dataclass(frozen=True, eq=False)
class Surface:
    points: Grid
    texture: Float[np.ndarray, "height width 3"]
    gloss: float = 0.0
    labels: tuple[str, ...] = ()
    """The queries that this surface is a right answer to."""

    @property
    def normals(self) -> Grid:
        upwards, rightwards = np.gradient(self.points, axis=(0, 1), edge_order=2)
        return unit(np.cross(rightwards, upwards))


def unit(vectors: Float[np.ndarray, "*batch 3"]) -> Float[np.ndarray, "*batch 3"]:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-20)


def painted(points: Grid, paint: Paint, gloss: float = 0.0, part: str | None = None) -> Surface:
    """A surface of that shape and paint. `part` names it where it can be asked for by itself."""
    if callable(paint):
        paint = paint(cv2.resize(points, None, fx=5, fy=5))
    return Surface(points, np.array(paint, np.float32, ndmin=3), gloss, (part,) if part else ())


def named(label: str, surfaces: Sequence[Surface]) -> list[Surface]:
    return [replace(surface, labels=(label, *surface.labels)) for surface in surfaces]


def moved(points: Grid, to: ArrayLike = (0, 0, 0), *, yaw: float = 0, pitch: float = 0) -> Grid:
    """Turns points about y by `pitch`, then about z by `yaw`, in radians, and then shifts them."""
    return points @ Rotation.from_euler("yz", [pitch, yaw]).as_matrix().T + np.asarray(to)


def placed(surfaces: Sequence[Surface], to: ArrayLike, yaw: float) -> list[Surface]:
    return [replace(surface, points=moved(surface.points, to, yaw=yaw)) for surface in surfaces]


def _through(knots: ArrayLike, samples: int) -> np.ndarray:
    """A smooth curve through the rows of `knots`."""
    rows = np.asarray(knots)
    return Akima1DInterpolator(np.linspace(0, 1, len(rows)), rows, method="makima")(np.linspace(0, 1, samples))


def lathe(profile: Sequence[tuple[float, float]]) -> Grid:
    """Spins a curve through (radius, height) knots about z. The curve climbs the outside."""
    radius, height = _through(profile, 6 * len(profile)).T[..., None]
    radius = radius.clip(_POINT)
    return np.stack(np.broadcast_arrays(radius * np.cos(_TURN), radius * np.sin(_TURN), height), axis=-1)


def ellipsoid(radii: ArrayLike) -> Grid:
    latitude = np.linspace(-np.pi / 2, np.pi / 2, 9)
    return unit(lathe(list(zip(np.cos(latitude), np.sin(latitude), strict=True)))) * np.asarray(radii)


def tube(knots: Sequence[tuple[float, float, float]], width: float = 1.0) -> Grid:
    """Follows a curve through (x, z, radius) knots in the plane y = 0, and is `width` times as wide along y."""
    x, z, radius = _through(knots, 5 * len(knots)).T
    path = np.stack([x, np.zeros_like(x), z], axis=-1)
    across = np.array([0.0, 1.0, 0.0])
    inwards = np.cross(across, unit(np.gradient(path, axis=0)))
    ring = np.cos(_TURN[::2, None]) * inwards[:, None] + width * np.sin(_TURN[::2, None]) * across
    return path[:, None] + radius.clip(_POINT)[:, None, None] * ring


def sheet(centre: ArrayLike, right: ArrayLike, up: ArrayLike, spacing: float) -> Grid:
    """A rectangle that reaches `right` and `up` from its centre, with a point about every `spacing`."""
    across, along = (
        np.linspace(-side, side, 3 + int(2 * np.linalg.norm(side) / spacing)) for side in np.array([right, up])
    )
    return np.asarray(centre) + along[:, None] + across


def box(centre: ArrayLike, size: ArrayLike, spacing: float) -> list[Grid]:
    """The faces towards +x, +y, -x, -y, +z and -z. Pictures stand upright on the first four."""
    x, y, z = np.diag(np.asarray(size)) / 2
    faces = [(x, y, z), (y, -x, z), (-x, -y, z), (-y, x, z), (z, x, y), (-z, -x, y)]
    return [sheet(np.asarray(centre) + out, right, up, spacing) for out, right, up in faces]
