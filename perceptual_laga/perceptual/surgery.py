"""Changes to the set of Gaussians that keep parameters and Adam's moments in step."""

from collections.abc import Mapping

import torch
from jaxtyping import Int
from torch import Tensor

Optimizers = Mapping[str, torch.optim.Optimizer]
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
