"""Rendering, the image loss and Adam behind one interface. The tensors' device chooses the back end."""

from perceptual_laga.compute.interface import (
    adam,
    default_device,
    heaviest,
    image_loss,
    render,
    require,
    summed_weights,
)
from perceptual_laga.compute.transfer import upload
from perceptual_laga.compute.types import Footprints, Heaviest, LossWeights, Rendering

__all__ = [
    "Footprints",
    "Heaviest",
    "LossWeights",
    "Rendering",
    "adam",
    "default_device",
    "heaviest",
    "image_loss",
    "render",
    "require",
    "summed_weights",
    "upload",
]
