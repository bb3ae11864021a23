"""A set of 3D Gaussians, under splatfacto's names and activations."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields

import torch
from jaxtyping import Float
from torch import Tensor

SH_C0 = 0.5 / math.sqrt(math.pi)
"""The constant spherical harmonic: a Gaussian's base colour is 0.5 + SH_C0 * features_dc."""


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

    def tensors(self) -> dict[str, Tensor]:
        return dict(vars(self))

    def map(self, change: Callable[[Tensor], Tensor]) -> "Gaussians":
        return Gaussians(**{name: change(tensor) for name, tensor in vars(self).items()})

    def __getitem__(self, rows: Tensor) -> "Gaussians":
        return self.map(lambda tensor: tensor[rows])

    def __len__(self) -> int:
        return len(self.means)

    @property
    def device(self) -> torch.device:
        return self.means.device

    @property
    def sh_degree(self) -> int:
        return math.isqrt(self.features_rest.shape[1] + 1) - 1
