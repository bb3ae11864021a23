"""Image files of any kind to 8-bit arrays of the pixels that a pose describes."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Bool, UInt8
from PIL import ExifTags, Image, ImageOps

from perceptual_laga.errors import InputError
from perceptual_laga.splat.lens import Lens
from perceptual_laga.splat.limits import MOST_PIXELS

QUARTER_TURNS = (5, 6, 7, 8)
"""The EXIF orientations that swap width and height."""


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """An image of which only the header is read. A fault, then or in decoding it, is an `InputError`."""
    Image.MAX_IMAGE_PIXELS = MOST_PIXELS  # Pillow's own would refuse some phones' photos, and has no other switch.
    try:
        with Image.open(path) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing") from error
    except PermissionError as error:
        raise InputError(f"{path} may not be read by this user") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} has more pixels than the limit of {MOST_PIXELS:,}") from error
    except MemoryError as error:
        raise InputError(f"{path} is too large for the memory that is free") from error
    except Exception as error:  # Pillow's decoders report damage with every kind of error.
        raise InputError(f"{path} is empty, cut short or not an image") from error


def size_of(path: Path, lens: Lens) -> tuple[int, int]:
    """The size that `read_photo` will give, having checked that the whole file decodes."""
    return _decode(path, lens, shrink=8)[1]


def read_photo(path: Path, lens: Lens, shrink: int = 1) -> UInt8[np.ndarray, "height width channels"]:
    """RGB, and alpha if any pixel is less than opaque. A JPEG is `shrink` times smaller: 1, 2, 4 or 8."""
    image, _ = _decode(path, lens, shrink)
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit grey instead of scaling it.
        image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
    pixels = np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    return pixels[..., :3] if (pixels[..., 3:] == 255).all() else pixels


def read_mask(path: Path, lens: Lens) -> Bool[np.ndarray, "height width"]:
    """False where the mask is black. In a JPEG, whose edges ring, that is anything darker than mid-grey."""
    image, _ = _decode(path, lens)
    return np.asarray(image.convert("RGB")).max(axis=2) > (127 if image.format == "JPEG" else 0)


def fits(size: tuple[int, int], lens: Lens) -> bool:
    """Whether this is the lens's size times one factor, give or take rounding. Data sets often ship shrunk photos."""
    width, height = size
    return abs(width * lens.height - height * lens.width) <= max(width + height, lens.width + lens.height)


def _decode(path: Path, lens: Lens, shrink: int = 1) -> tuple[Image.Image, tuple[int, int]]:
    """A decoded image and its full size.

    COLMAP and nerfstudio pose the pixels as they are stored, so an EXIF rotation counts only if the lens needs it.
    """
    with opened(path) as image:
        size = image.size
        image.draft(None, (max(1, image.width // shrink), max(1, image.height // shrink)))
        image.load()
        if not fits(size, lens) and image.getexif().get(ExifTags.Base.Orientation) in QUARTER_TURNS:
            ImageOps.exif_transpose(image, in_place=True)
            size = size[::-1]
        return image, size
