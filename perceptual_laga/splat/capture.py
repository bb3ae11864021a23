"""What reconstruction starts from."""

from dataclasses import dataclass

from jaxtyping import Float, UInt8
from torch import Tensor

from perceptual_laga.splat.photos import Photos
from perceptual_laga.splat.view import Frame


@dataclass(frozen=True, eq=False)
class Capture:
    """Posed photos and seed points, in the training frame."""

    photos: Photos
    """All of them; the views say which are held out."""
    points: Float[Tensor, "n 3"]
    """Finite, float32, on the CPU. There may be none."""
    colors: UInt8[Tensor, "n 3"]
    frame: Frame
