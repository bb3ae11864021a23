"""Moving Gaussians between the training frame and the capture's coordinates, with no change in how they look."""

import math
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from perceptual_laga.splat.gaussians import Gaussians
from perceptual_laga.splat.view import Frame

Point = tuple[float, float, float]
ZERO: Point = (0.0, 0.0, 0.0)

_FURTHEST_ORIGIN = 1000
"""In training units, in which the cameras span about 2. Float32 still resolves a ten-thousandth of one there."""


def export_origin(frame: Frame) -> Point:
    """Zero, or a point near the scene if float32 cannot hold its positions. All of a run's exports share it."""
    if float(frame.origin.abs().max()) * frame.scale < _FURTHEST_ORIGIN:
        return ZERO
    x, y, z = frame.origin.round(decimals=math.ceil(math.log10(frame.scale))).tolist()
    return x, y, z


def to_capture(gaussians: Gaussians, frame: Frame, origin: Point = ZERO) -> Gaussians:
    """Gaussians of the training frame, in the capture's coordinates less `origin`."""
    means = frame.to_capture(gaussians.means)
    return _moved(gaussians, means - means.new_tensor(origin), frame.rotation.T, 1 / frame.scale)


def to_training(gaussians: Gaussians, frame: Frame, origin: Point = ZERO) -> Gaussians:
    """The inverse of `to_capture`."""
    means = gaussians.means.double()
    return _moved(gaussians, frame.to_training(means + means.new_tensor(origin)), frame.rotation, frame.scale)


def _moved(
    gaussians: Gaussians, means: Float[Tensor, "n 3"], rotation: Float[Tensor, "3 3"], scale: float
) -> Gaussians:
    """Each Gaussian at its new mean, turned and scaled about it."""
    bands = gaussians.features_rest.shape[1]
    mixing = _harmonics_mixing(rotation)[:bands, :bands].to(gaussians.means)
    # One product over flattened rows is many times faster than a small one for each Gaussian.
    of_rows = torch.kron(mixing.T.contiguous(), torch.eye(3).to(mixing))
    return replace(
        gaussians,
        means=means.float(),
        scales=gaussians.scales + math.log(scale),
        quats=gaussians.quats @ _quaternion_product(rotation).to(gaussians.quats).T,
        features_rest=(gaussians.features_rest.flatten(1) @ of_rows).view(len(gaussians), bands, 3),
    )


def _quaternion_product(rotation: Float[Tensor, "3 3"]) -> Float[Tensor, "4 4"]:
    """The matrix that multiplies a (w, x, y, z) quaternion by that of `rotation`, from the left."""
    from scipy.spatial.transform import Rotation  # Slow to import, and a query does not need it.

    x, y, z, w = Rotation.from_matrix(rotation.numpy()).as_quat()
    return torch.tensor([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]])


def _harmonics_mixing(rotation: Float[Tensor, "3 3"]) -> Float[Tensor, "15 15"]:
    """The M with Y(R d) . M c = Y(d) . c for every direction d. Bands do not mix, so a fit to any few d is exact."""
    samples = torch.randn(64, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    directions = torch.nn.functional.normalize(samples)
    return torch.linalg.lstsq(_harmonics(directions @ rotation.T), _harmonics(directions)).solution


def _harmonics(directions: Float[Tensor, "n 3"]) -> Float[Tensor, "n 15"]:
    """The real spherical harmonics of degrees 1 to 3, in 3DGS's order and signs, up to one factor for each degree."""
    x, y, z = directions.T
    first = [-y, z, -x]
    second = [2 * x * y, -2 * y * z, (3 * z * z - 1) / 3**0.5, -2 * x * z, x * x - y * y]
    third = [
        -(5**0.5) * y * (3 * x * x - y * y),
        120**0.5 * x * y * z,
        -(3**0.5) * y * (5 * z * z - 1),
        2**0.5 * z * (5 * z * z - 3),
        -(3**0.5) * x * (5 * z * z - 1),
        30**0.5 * z * (x * x - y * y),
        -(5**0.5) * x * (x * x - 3 * y * y),
    ]
    return torch.stack(first + second + third, dim=1)
