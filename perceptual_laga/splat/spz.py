"""Niantic's SPZ format, about a tenth the size of a PLY."""

import math
from pathlib import Path

import torch

from perceptual_laga.splat.gaussians import Gaussians
from perceptual_laga.storage import atomic


def write_spz(path: Path, gaussians: Gaussians) -> None:
    """Writes version 3, in the order and on the axes of `gaussians`."""
    import gsply  # It loads Numba.

    arrays = {name: tensor.numpy(force=True) for name, tensor in gaussians.tensors().items()}
    data = gsply.GSData.from_arrays(
        means=arrays["means"],
        scales=arrays["scales"],
        quats=torch.nn.functional.normalize(gaussians.quats).numpy(force=True),
        opacities=arrays["opacities"][:, 0],
        sh0=arrays["features_dc"],
        shN=arrays["features_rest"],
        format="ply",
    )
    # Positions are signed 24-bit fixed-point numbers. The usual 12 fractional bits would clip a scene in millimetres.
    whole_bits = math.ceil(math.log2(float(gaussians.means.abs().max()) + 2))
    with atomic(path) as draft:
        gsply.write_spz(draft, data, version=3, fractional_bits=max(1, 23 - whole_bits))
