"""The CPU back end: threaded, vectorised Numba kernels, compiled for this machine at first use and then cached."""

from perceptual_laga.compute.cpu.adam import Adam
from perceptual_laga.compute.cpu.loss import image_loss
from perceptual_laga.compute.cpu.render import heaviest, render

__all__ = ["Adam", "heaviest", "image_loss", "render", "require"]


def require() -> None:
    """Any CPU will do."""
