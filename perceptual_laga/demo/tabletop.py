"""Where everything stands: three books back to back, a ring of things around them, a room, and the cameras."""

import numpy as np
import skimage.data
import torch
from numpy.random import Generator
from skimage.exposure import adjust_gamma

from perceptual_laga.demo import things
from perceptual_laga.demo.shapes import Surface, box, painted, placed, unit
from perceptual_laga.demo.textures import wallpaper, wood
from perceptual_laga.splat.camera import Camera

TABLE_HEIGHT = 0.5
"""The table's top is the plane z = 0."""
PALETTE = np.array([(0.46, 0.27, 0.52), (0.1, 0.55, 0.58), (0.18, 0.36, 0.68), (0.2, 0.44, 0.3), (0.7, 0.24, 0.42)])
WALL_COLORS = np.array([(0.66, 0.76, 0.7), (0.68, 0.76, 0.83), (0.83, 0.75, 0.66)])


def arrange(rng: Generator) -> list[Surface]:
    plastic, *cloths = rng.permutation(PALETTE)[:4]
    covers = [
        ("cat", skimage.data.chelsea(), "CATS"),
        ("astronaut", skimage.data.astronaut(), "IN ORBIT"),
        ("rocket", adjust_gamma(skimage.data.rocket()[110:, 170:470], 0.65), "LIFT-OFF"),
    ]
    books = [things.book(*cover, cloth=0.85 * cloth) for cover, cloth in zip(covers, cloths, strict=True)]
    others = [
        things.apple(rng),
        things.apple(rng),
        things.mug(),
        things.banana(rng),
        things.rubber_duck(),
        things.soccer_ball(),
        things.dice(plastic),
        things.potted_plant(rng),
    ]
    inner = _ring(rng, books, radius=0.092, swivel=0.1)
    return [*inner, *_ring(rng, others, radius=0.265, swivel=1.0), *_room(rng)]


def _ring(rng: Generator, members: list[list[Surface]], radius: float, swivel: float) -> list[Surface]:
    """Stands things around a circle in any order, facing outwards to within `swivel` radians."""
    angles = 2 * np.pi * (rng.permutation(len(members)) + rng.uniform()) / len(members)
    surfaces = []
    for member, angle in zip(members, angles, strict=True):
        spot = radius * rng.uniform(0.94, 1.08) * np.array([np.cos(angle), np.sin(angle), 0])
        surfaces += placed(member, spot, angle + rng.uniform(-swivel, swivel))
    return surfaces


def _room(rng: Generator) -> list[Surface]:
    oak = wood(rng, 6, (0.85, 0.68, 0.47), (0.52, 0.34, 0.19))
    *edges, top, _ = box((0, 0, -0.02), (1.2, 1.1, 0.04), 0.0055)
    table = [painted(top, oak, 0.08), *(painted(edge, oak[4:36]) for edge in edges)]
    # A box with its columns reversed is inside out.
    *walls, ceiling, floor = (face[:, ::-1] for face in box((0, 0, 1.2 - TABLE_HEIGHT), (3.4, 3.4, 2.4), 0.06))
    boards, paper = wood(rng, 16, (0.66, 0.62, 0.58), (0.38, 0.34, 0.31)), wallpaper(rng, rng.choice(WALL_COLORS))
    return [*table, painted(floor, boards), painted(ceiling, things.WHITE), *(painted(wall, paper) for wall in walls)]


def orbit(rng: Generator, photos: int, width: int, height: int) -> list[Camera]:
    """Once around the table, rising and falling three times on the way."""
    start, phase = rng.uniform(0, 2 * np.pi, 2)
    focal = 1.05 * max(width, height)
    cameras = []
    for angle in np.linspace(0, 2 * np.pi, photos, endpoint=False):
        azimuth, elevation = start + angle, np.radians(33 + 13 * np.sin(3 * angle + phase))
        outwards = np.array([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)])
        target = np.array([0, 0, 0.03]) + rng.normal(0, 0.008, 3)
        forward = -unit(outwards)
        right = unit(np.cross(forward, (0, 0, 1)))
        pose = np.eye(4)
        pose[:3, :3] = right, np.cross(forward, right), forward
        pose[:3, 3] = -pose[:3, :3] @ (target - rng.uniform(0.8, 0.9) * forward)
        cameras.append(Camera(torch.from_numpy(pose).float(), focal, focal, width / 2, height / 2, width, height))
    return cameras
