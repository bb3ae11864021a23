"""A set of 3D Gaussians, under splatfacto's names and activations."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields

import torch
from jaxtyping import Float
from torch import Tensor

from perceptual_laga.splat.limits import check_gaussian_count

SH_C0 = 0.5 / math.sqrt(math.pi)
"""The constant spherical harmonic."""
INVISIBLE = -20.0
"""An opacity logit that no renderer draws."""


def dc_of(colors: Float[Tensor, "n 3"]) -> Float[Tensor, "n 3"]:
    """The `features_dc` that give these base colours."""
    return (colors - 0.5) / SH_C0


@dataclass(frozen=True, eq=False)
class Gaussians:
    """Float32 tensors on one device, a row for each Gaussian."""

    means: Float[Tensor, "n 3"]
    scales: Float[Tensor, "n 3"]
    """Logarithms of the standard deviations."""
    quats: Float[Tensor, "n 4"]
    """(w, x, y, z), of any length."""
    opacities: Float[Tensor, "n 1"]
    """Logits."""
    features_dc: Float[Tensor, "n 3"]
    features_rest: Float[Tensor, "n bands 3"]
    """Spherical harmonics above degree 0: 0, 3, 8 or 15 of them."""

    @classmethod
    def of(cls, tensors: Mapping[str, Tensor] | torch.nn.ParameterDict) -> "Gaussians":
        """Picks the six tensors out of a mapping that may hold more."""
        return cls(**{field.name: tensors[field.name] for field in fields(cls)})

    @classmethod
    def from_payload(cls, payload: Mapping[str, Tensor]) -> "Gaussians":
        """As `of`, for tensors from a file: raises `ValueError` unless they are what the renderers take on trust."""
        gaussians = cls.of(payload)
        check_gaussian_count(count := len(gaussians))
        bands = (min(gaussians.sh_degree, 3) + 1) ** 2 - 1
        for (name, tensor), row in zip(vars(gaussians).items(), [[3], [3], [4], [1], [3], [bands, 3]], strict=True):
            if tensor.dtype != torch.float32 or list(tensor.shape) != [count, *row]:
                raise ValueError(f"its {name} are not float32 of shape {[count, *row]}")
            if tensor.nbytes > tensor.untyped_storage().nbytes():
                raise ValueError(f"it claims more {name} than it holds")
        return gaussians

    def tensors(self) -> dict[str, Tensor]:
        return dict(vars(self))

    def map(self, change: Callable[[Tensor], Tensor]) -> "Gaussians":
        return Gaussians(**{name: change(tensor) for name, tensor in vars(self).items()})

    def finite(self) -> "Gaussians":
        """Those that hold no NaN or infinity."""
        return self[torch.stack([tensor.isfinite().flatten(1).all(1) for tensor in vars(self).values()]).all(0)]

    def __getitem__(self, rows: Tensor) -> "Gaussians":
        return self.map(lambda tensor: tensor[rows])

    def __len__(self) -> int:
        return len(self.means)

    @property
    def device(self) -> torch.device:
        return self.means.device

    @property
    def base_colors(self) -> Float[Tensor, "n 3"]:
        """What they show at SH degree 0, before clamping."""
        return 0.5 + SH_C0 * self.features_dc

    @property
    def sh_degree(self) -> int:
        return math.isqrt(self.features_rest.shape[1] + 1) - 1
