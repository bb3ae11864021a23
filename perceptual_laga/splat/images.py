"""Image files of any kind to 8-bit arrays of the pixels that a pose describes."""

from pathlib import Path

import numpy as np
from jaxtyping import Bool, UInt8
from PIL import ExifTags, Image, ImageOps

from perceptual_laga.errors import InputError
from perceptual_laga.splat.lens import Lens

QUARTER_TURNS = (5, 6, 7, 8)
"""The EXIF orientations that swap width and height."""


def size_of(path: Path, lens: Lens) -> tuple[int, int]:
    """The size that `read_photo` will give, having checked that the whole file decodes."""
    return _open(path, lens, thumbnail=True)[1]


def read_photo(path: Path, lens: Lens) -> UInt8[np.ndarray, "height width channels"]:
    """RGB, and alpha if any pixel is less than opaque."""
    image, _ = _open(path, lens)
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit grey instead of scaling it.
        image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
    pixels = np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    return pixels[..., :3] if (pixels[..., 3:] == 255).all() else pixels


def read_mask(path: Path, lens: Lens) -> Bool[np.ndarray, "height width"]:
    """False where the mask is black. In a JPEG, whose edges ring, that is anything darker than mid-grey."""
    image, _ = _open(path, lens)
    return np.asarray(image.convert("RGB")).max(axis=2) > (127 if image.format == "JPEG" else 0)


def fits(size: tuple[int, int], lens: Lens) -> bool:
    """Whether this is the lens's size times one factor, give or take rounding. Data sets often ship shrunk photos."""
    width, height = size
    return abs(width * lens.height - height * lens.width) <= max(width + height, lens.width + lens.height)


def _open(path: Path, lens: Lens, thumbnail: bool = False) -> tuple[Image.Image, tuple[int, int]]:
    """A decoded image and its full size.

    COLMAP and nerfstudio pose the pixels as they are stored, so an EXIF rotation counts only if the lens needs it.
    """
    try:
        with Image.open(path) as image:
            size = image.size
            if thumbnail:
                image.draft(None, (1, 1))
            image.load()
            if not fits(size, lens) and image.getexif().get(ExifTags.Base.Orientation) in QUARTER_TURNS:
                ImageOps.exif_transpose(image, in_place=True)
                size = size[::-1]
            return image, size
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing") from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} is empty, cut short or not an image") from error
