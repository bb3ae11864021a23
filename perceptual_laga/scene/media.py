"""The kinds of file that a scene writes, and the writing of pictures and videos."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from jaxtyping import Shaped
from PIL import Image

from perceptual_laga.errors import InputError
from perceptual_laga.storage import atomic

PICTURES, VIDEOS, SPLATS = (".png", ".jpg", ".jpeg"), (".mp4",), (".ply", ".spz")
FRAMES_A_SECOND = 30


def check_suffix(path: Path, *suffixes: str) -> None:
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path} must end in {' or '.join(suffixes)}.")


def write_picture(path: Path, pixels: Shaped[np.ndarray, "height width *channels"]) -> None:
    """Writes values from 0 to 1, or a mask, in the format that the name ends in."""
    check_suffix(path, *PICTURES)
    with atomic(path) as draft:
        _image(pixels).save(draft, quality=95)


def write_video(path: Path, frames: Iterable[Shaped[np.ndarray, "height width 3"]]) -> None:
    """Writes H.264 that browsers play. PyAV brings its own FFmpeg."""
    import av  # Slow to import.

    check_suffix(path, *VIDEOS)
    with atomic(path) as draft, av.open(str(draft), "w") as video:
        stream = video.add_stream("libx264", FRAMES_A_SECOND, {"crf": "18", "preset": "veryfast"})
        for index, pixels in enumerate(frames):
            if index == 0:  # Colour is stored for 2x2 blocks, so the sides must be even.
                stream.height, stream.width = (side + side % 2 for side in pixels.shape[:2])
            video.mux(stream.encode(av.VideoFrame.from_image(_image(pixels))))
        video.mux(stream.encode())


def _image(pixels: Shaped[np.ndarray, "height width *channels"]) -> Image.Image:
    return Image.fromarray((pixels * np.float32(255)).round().clip(0, 255).astype(np.uint8))
