"""The things on the table. Each stands on the origin and faces +x."""

from functools import partial

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy.spatial import ConvexHull

from perceptual_laga.demo.shapes import Grid, Surface, box, ellipsoid, lathe, moved, named, painted, placed, tube, unit
from perceptual_laga.demo.textures import blend, book_cover, noise

BLACK, WHITE, BROWN = (0.07, 0.07, 0.08), (0.95, 0.94, 0.91), (0.3, 0.19, 0.1)


def apple(rng: Generator) -> list[Surface]:
    profile = [(0, 8), (14, 0), (31, 10), (44, 36), (46, 58), (36, 78), (19, 83), (7, 77), (0, 70)]
    shape = (96, 192)
    blush = 0.12 * noise(rng, (4, 60), shape) + 0.13 * noise(rng, (4, 6), shape) + np.linspace(0, 0.9, 96)[:, None] ** 6
    skin = blend((0.74, 0.07, 0.09), (0.86, 0.68, 0.22), blush + 0.05)
    stalk = tube([(0, 0.068, 0.002), (0.001, 0.088, 0.002), (0.006, 0.102, 0.003), (0.007, 0.103, 0)])
    leaf = tube([(0, 0.088, 0), (-0.012, 0.099, 0.0012), (-0.027, 0.103, 0.0012), (-0.044, 0.1, 0)], width=9)
    fruit = painted(lathe([(radius / 1000, height / 1000) for radius, height in profile]), skin, 0.5)
    return named("apple", [fruit, painted(stalk, BROWN), painted(leaf, (0.27, 0.52, 0.16), 0.2)])


def mug() -> list[Surface]:
    glaze = (0.8, 0.13, 0.14)
    outside = lathe([(0, 0), (0.036, 0), (0.044, 0.008), (0.046, 0.04), (0.046, 0.08), (0.046, 0.104)])
    inside = lathe([(0.046, 0.104), (0.0435, 0.107), (0.041, 0.104), (0.041, 0.092), (0.041, 0.08)])
    coffee = lathe([(0.042, 0.086), (0.02, 0.086), (0, 0.086)])
    arc = np.linspace(-1.7, 1.7, 7)
    handle = tube([(0.047 + 0.033 * np.cos(angle), 0.055 + 0.031 * np.sin(angle), 0.006) for angle in arc], width=1.4)
    drink = painted(coffee, blend((0.62, 0.43, 0.24), (0.22, 0.11, 0.05), np.linspace(0, 4, 16)[:, None]), 0.04)
    body = [painted(outside, glaze, 0.6), painted(inside, WHITE, 0.4), drink]
    return named("mug", [*body, painted(handle, glaze, 0.6, "mug handle")])


def banana(rng: Generator) -> list[Surface]:
    radii = [0, 0.006, 0.015, 0.019, 0.02, 0.02, 0.019, 0.015, 0.006, 0.0055, 0]
    angles = [-0.96, -0.94, -0.78, -0.52, -0.2, 0.15, 0.45, 0.72, 0.92, 1.13, 1.14]
    arc = tube([(0.105 * np.sin(a), 0.085 - 0.105 * np.cos(a), r) for a, r in zip(angles, radii, strict=True)])
    along, around = np.linspace(0, 1, 160)[:, None], np.linspace(0, 5 * np.pi, 80)
    peel = blend((0.97, 0.82, 0.2), (0.58, 0.66, 0.16), 6 * (along - 0.68))
    marks = 0.16 * np.cos(around) ** 40 + 0.4 * (noise(rng, (70, 30), (160, 80)) - 1.9).clip(0)
    peel = blend(peel, BROWN, marks + (25 * (0.14 - along)).clip(0) + (25 * (along - 0.87)).clip(0))
    return named("banana", [painted(arc[..., [2, 0, 1]] + (0, 0, 0.0195), peel, 0.15)])


def rubber_duck() -> list[Surface]:
    yellow = partial(painted, paint=(1.0, 0.83, 0.1), gloss=0.45)
    beak = partial(painted, paint=(0.96, 0.33, 0.08), gloss=0.45, part="duck beak")
    surfaces = [
        yellow(moved(ellipsoid((0.06, 0.047, 0.038)), (0, 0, 0.034))),
        yellow(moved(ellipsoid((0.033, 0.032, 0.032)), (0.026, 0, 0.09))),
        yellow(tube([(-0.02, 0.036, 0.026), (-0.046, 0.048, 0.02), (-0.063, 0.066, 0.01), (-0.069, 0.08, 0)], 1.4)),
        beak(moved(ellipsoid((0.021, 0.019, 0.0065)), (0.061, 0, 0.087), pitch=-0.2)),
        beak(moved(ellipsoid((0.018, 0.016, 0.005)), (0.058, 0, 0.079), pitch=0.15)),
    ]
    for side in (-1, 1):
        surfaces.append(yellow(moved(ellipsoid((0.034, 0.012, 0.02)), (-0.006, side * 0.04, 0.042), pitch=0.3)))
        surfaces.append(painted(moved(ellipsoid((0.005, 0.005, 0.0065)), (0.047, side * 0.019, 0.101)), BLACK, 0.8))
    return named("rubber duck", surfaces)


def soccer_ball() -> list[Surface]:
    """A truncated icosahedron: a point lies in the panel whose plane its direction meets first."""
    golden = (1 + 5**0.5) / 2
    corners = [np.roll((0, a, b * golden), shift) for a in (-1, 1) for b in (-1, 1) for shift in range(3)]
    pentagons = unit(np.array(corners))
    planes = np.concatenate([pentagons / 1.0265, ConvexHull(pentagons).equations[:, :3]])

    def panels(points: Grid) -> Grid:
        nearness = unit(points) @ planes.T
        second, first = np.moveaxis(np.sort(nearness)[..., -2:], -1, 0)
        leather = blend(WHITE, BLACK, 1.0 * (nearness.argmax(-1) < len(pentagons)))
        return blend((0.35, 0.35, 0.35), leather, (first - second) / 0.012)

    ball = painted(ellipsoid(0.062), panels, 0.3)
    return named("soccer ball", placed([ball], (0, 0, 0.061), yaw=0))


def dice(color: ArrayLike) -> list[Surface]:
    corners = [(-1, -1), (1, 1), (-1, 1), (1, -1)]
    faces = [[(0, 0)], corners[:2], [*corners, (0, 1), (0, -1)], [*corners, (0, 0)], [*corners[:2], (0, 0)], corners]
    spots = np.stack(np.meshgrid(*[np.linspace(-2, 2, 64)] * 2), axis=-1)
    surfaces = []
    for face, pips in zip(box((0, 0, 0), (0.07, 0.07, 0.07), 0.003), faces, strict=True):
        core = face.clip(-0.026, 0.026)
        distance = np.linalg.norm(spots[:, :, None] - pips, axis=-1).min(-1)
        paint = blend(WHITE, color, (distance - 0.33) * 16)
        surfaces.append(painted(core + 0.009 * unit(face - core) + (0, 0, 0.035), paint, 0.5))
    return named("dice", surfaces)


def potted_plant(rng: Generator) -> list[Surface]:
    wall = [(0, 0), (0.034, 0), (0.036, 0.004), (0.046, 0.064), (0.051, 0.066), (0.053, 0.083), (0.047, 0.085)]
    clay = blend((0.76, 0.42, 0.28), (0.6, 0.32, 0.22), 0.4 + 0.15 * noise(rng, (24, 24), (64, 64)))
    soil = blend(BLACK, BROWN, 0.6 + 0.3 * noise(rng, (16, 48), (32, 96)))
    surfaces = [
        painted(lathe([*wall, (0.045, 0.07)]), clay, part="flower pot"),
        painted(lathe([(0.047, 0.074), (0.02, 0.077), (0, 0.078)]), soil),
    ]
    veins = np.cos(np.linspace(0, 2 * np.pi, 48)) ** 60 + np.linspace(0, 0.4, 16)[:, None]
    for index, reach in enumerate(np.linspace(0.025, 0.095, 17)):
        rise = 0.165 - 1.15 * reach + rng.uniform(-0.01, 0.01)
        knots = [(0.04, 0, 0.2), (0.16, 0.4, 0.25), (0.38, 0.72, 1.1), (0.66, 0.93, 1.1), (1, 1, 0)]
        leaf = tube([(reach * x, 0.074 + rise * z, 0.0013 * size) for x, z, size in knots], width=12)
        green = blend(np.array((0.14, 0.42, 0.17)) * rng.uniform(0.85, 1.25), (0.5, 0.72, 0.3), 0.7 * veins)
        surfaces.append(painted(moved(leaf, yaw=2.4 * index), green, 0.25))
    return named("potted plant", surfaces)


def book(subject: str, photo: np.ndarray, title: str, cloth: ArrayLike) -> list[Surface]:
    """Only the front shows what the book is about."""
    thickness, width, height, board = 0.034, 0.135, 0.18, 0.003
    front, back = (box((x, 0, height / 2), (board, width, height), 0.006) for x in (thickness / 2, -thickness / 2))
    spine = box((0, -width / 2, height / 2), (thickness + board, board, height), 0.006)
    block = box((0, -0.002, height / 2), (thickness, width - 0.005, height - 0.006), 0.006)
    leaves = blend(WHITE, (0.76, 0.72, 0.62), np.sin(np.arange(48) * 1.1)[None] ** 2)
    surfaces = [painted(front[0], book_cover(photo, title, cloth), 0.1)]
    surfaces += [painted(face, cloth, 0.1) for face in front[1:] + back + spine]
    return named("book", named(f"{subject} book", surfaces + [painted(face, leaves) for face in block]))
