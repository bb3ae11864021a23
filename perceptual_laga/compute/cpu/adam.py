"""Adam in one pass over memory, on only the rows that have a gradient."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from perceptual_laga.compute.cpu.jit import array, parallel
from perceptual_laga.compute.cpu.lanes import LANES, bits, load_some, sqrt, store_some, where
from perceptual_laga.compute.cpu.layout import Floats

_BATCH = 2048


class Adam(torch.optim.Adam):
    """Keeps the same state as torch's, so that a checkpoint moves between devices. Gradients that are not finite count
    as zero."""

    contained = 0
    """The steps that had such a gradient."""

    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    self._step(parameter, parameter.grad, group)

    def _step(self, parameter: torch.Tensor, gradient: torch.Tensor, group: dict[str, Any]) -> None:
        state = self.state[parameter]
        if not state:
            zeros = torch.zeros_like(parameter)
            state.update(step=torch.tensor(0.0), exp_avg=zeros, exp_avg_sq=zeros.clone())
        state["step"] += 1
        step, (beta1, beta2) = state["step"].item(), group["betas"]
        if gradient.is_sparse:
            gradient = gradient.coalesce()
            ids, gradient = array(gradient.indices()[0]), gradient.values()
        else:
            ids = np.arange(len(parameter))
        rows = [t.detach().flatten(1).numpy() for t in (parameter, state["exp_avg"], state["exp_avg_sq"])]
        correction = (1 - beta2**step) ** 0.5
        constants = group["lr"] * correction / (1 - beta1**step), beta1, beta2, group["eps"] * correction
        faulty = np.zeros(-(-len(ids) // _BATCH), np.bool_)
        _update(len(faulty), ids, array(gradient.flatten(1)), *rows, constants, faulty)
        self.contained += bool(faulty.any())


@parallel
def _update(
    batch: int,
    ids: NDArray[np.int64],
    gradient: Floats,
    parameter: Floats,
    first: Floats,
    second: Floats,
    constants: tuple[float, float, float, float],
    faulty: NDArray[np.bool_],
) -> None:
    """Row i of `gradient` belongs to row `ids[i]` of the rest. A run of consecutive ids is one stretch of memory."""
    rate, beta1, beta2, epsilon = constants
    width, row, end = parameter.shape[1], batch * _BATCH, min(len(ids), (batch + 1) * _BATCH)
    finite = 2**LANES - 1
    while row < end:
        run = 1
        while row + run < end and ids[row + run] == ids[row] + run:
            run += 1
        for done in range(0, run * width, LANES):
            place, count = ids[row] * width + done, run * width - done
            g = load_some(gradient, row * width + done, count)
            finite &= bits(abs(g) < 1e18)
            g = where(abs(g) < 1e18, g, 0)
            m = beta1 * load_some(first, place, count) + (1 - beta1) * g
            v = beta2 * load_some(second, place, count) + (1 - beta2) * g * g
            store_some(first, place, m, count)
            store_some(second, place, v, count)
            store_some(parameter, place, load_some(parameter, place, count) - rate * m / (sqrt(v) + epsilon), count)
        row += run
    faulty[batch] = finite != 2**LANES - 1
