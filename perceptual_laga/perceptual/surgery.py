"""Changes to the set of Gaussians that keep parameters and Adam's moments in step."""

import math
from collections.abc import Mapping

import torch
from gsplat.utils import normalized_quat_to_rotmat
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

Optimizers = Mapping[str, torch.optim.Optimizer]
SHRINKAGE = 1.6
"""3DGS divides the scales of a split Gaussian by this."""
_MOMENTS = ("exp_avg", "exp_avg_sq")


def replace(params: torch.nn.ParameterDict, optimizers: Optimizers, tensors: Mapping[str, Tensor]) -> None:
    """Gives some parameters new values, of any length, and forgets their moments."""
    for name, tensor in tensors.items():
        optimizers[name].state.clear()
        params[name] = torch.nn.Parameter(tensor)
        optimizers[name].param_groups[0]["params"] = [params[name]]


def gather(
    params: torch.nn.ParameterDict, optimizers: Optimizers, rows: Int[Tensor, "n"], fresh: Int[Tensor, "m"]
) -> None:
    """Makes row i a copy of row `rows[i]`: pruning, growth and reordering in one pass. `fresh` rows start anew."""
    for name, optimizer in optimizers.items():
        state = optimizer.state[params[name]]
        replace(params, optimizers, {name: params[name].detach().index_select(0, rows)})
        if state:
            moments = {key: state[key].index_select(0, rows).index_fill_(0, fresh, 0) for key in _MOMENTS}
            optimizer.state[params[name]] = state | moments


def split_at_random(params: torch.nn.ParameterDict, twins: Int[Tensor, "n 2"], generator: torch.Generator) -> None:
    """3DGS: each twin is drawn from their Gaussian, and shrunk."""
    rows = twins.flatten()
    _move(params, rows, torch.randn(len(rows), 3, generator=generator).to(rows.device))
    params["scales"][rows] -= math.log(SHRINKAGE)


def split_along_axis(params: torch.nn.ParameterDict, twins: Int[Tensor, "n 2"]) -> None:
    """Two halves side by side, which keep the Gaussian's variance along that axis (0.8^2 + 0.6^2 = 1)."""
    for rows, side in zip(twins.T, (0.8, -0.8), strict=True):
        longest = functional.one_hot(params["scales"][rows].argmax(dim=1), 3).bool()
        _move(params, rows, side * longest)
        params["scales"][rows] += torch.where(longest, math.log(0.6), math.log(0.88))
        params["opacities"][rows] = (0.7 * params["opacities"][rows].sigmoid()).logit(1e-6)


def _move(params: torch.nn.ParameterDict, rows: Int[Tensor, "n"], offsets: Float[Tensor, "n 3"]) -> None:
    """`offsets` count standard deviations along each Gaussian's own axes."""
    rotations = normalized_quat_to_rotmat(functional.normalize(params["quats"][rows]))
    params["means"][rows] += (rotations * (offsets * params["scales"][rows].exp())[:, None]).sum(dim=2)
