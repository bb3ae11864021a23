"""Pictures to paint surfaces with, in sRGB from 0 to 1. Row 0 is at the bottom."""

import cv2
import numpy as np
from jaxtyping import Float
from numpy.random import Generator
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont, ImageOps

Picture = Float[np.ndarray, "height width 3"]


def blend(first: ArrayLike, second: ArrayLike, share: Float[np.ndarray, "height width"]) -> Picture:
    """`first` where `share` is 0 or less, and `second` where it is 1 or more."""
    return np.asarray(first) + share.clip(0, 1)[..., None] * np.subtract(second, first)


def noise(rng: Generator, cells: tuple[int, int], shape: tuple[int, ...]) -> Float[np.ndarray, "height width"]:
    """Smooth noise of about unit variance, with `cells` independent values down and across."""
    return cv2.resize(rng.standard_normal(cells, np.float32), (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def wood(rng: Generator, planks: int, light: ArrayLike, dark: ArrayLike) -> Picture:
    """Planks that run from left to right, each with its own growth rings and shade."""
    shape = (640 // planks, 768)
    boards = []
    for _ in range(planks):
        rings = np.linspace(0, 9, shape[0])[:, None] + 1.1 * noise(rng, (3, 4), shape)
        fibres = noise(rng, (shape[0] // 2, 14), shape)
        shade = 0.3 + 0.07 * rng.standard_normal() + 0.22 * np.sin(np.pi * rings) ** 6 + 0.07 * fibres
        shade[0] = 1
        boards.append(blend(light, dark, shade))
    return np.concatenate(boards)


def wallpaper(rng: Generator, color: ArrayLike) -> Picture:
    stripes = np.sin(np.linspace(0, 48 * np.pi, 384)) + 0.1 * noise(rng, (24, 48), (96, 384))
    paper = blend(color, (0.93, 0.91, 0.86), 0.5 + 0.3 * (3 * stripes).clip(-1, 1))
    paper[:5] = 0.95  # The skirting board.
    return paper


def book_cover(photo: np.ndarray, title: str, cloth: ArrayLike) -> Picture:
    cover = Image.new("RGB", (216, 288), tuple(round(255 * float(value)) for value in np.asarray(cloth)))
    cover.paste(ImageOps.fit(Image.fromarray(photo), (196, 216), Image.Resampling.LANCZOS), (10, 62))
    ImageDraw.Draw(cover).text((108, 32), title, "ivory", ImageFont.load_default(34), "mm", stroke_width=0.6)
    return np.asarray(cover)[::-1] / 255
