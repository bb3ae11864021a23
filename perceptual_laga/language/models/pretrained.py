"""What every pretrained model has: checked weights, a precision and an identity."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from perceptual_laga.errors import InputError
from perceptual_laga.language.models.files import identity_of, read_tensors


def precision(device: torch.device) -> torch.dtype:
    """The narrowest type that the device multiplies in hardware. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    features = torch.cpu.get_capabilities()
    native = any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
    # Torch reaches those instructions through oneDNN, which its macOS build lacks.
    return torch.bfloat16 if native and torch.backends.mkldnn.is_available() else torch.float32


class Pretrained:
    """Making one checks its files and reads no weights. Networks are built when they are first used."""

    identity: str
    """Changes when the weights or the precision do."""

    def __init__(self, weights: Path, config: dict[str, Any], device: torch.device) -> None:
        self.device = device
        self.dtype = precision(device)
        self._path = weights
        self._config = config
        self._tensors = read_tensors(weights)
        self.identity = identity_of(weights, config, self.dtype)

    def _expect(self, key: str, kind: str) -> None:
        """Refuses the weights of another kind of model, by a tensor that only this kind has."""
        if key not in self._tensors:
            raise InputError(
                f"{self._path} does not hold the weights of {kind}. Choose another model, or give its hub name."
            )

    def _under(self, prefix: str) -> dict[str, Tensor]:
        return {key.removeprefix(prefix): value for key, value in self._tensors.items() if key.startswith(prefix)}

    def _build(self, make: Callable[[], nn.Module], tensors: dict[str, Tensor]) -> Any:
        """The network that `make` describes, holding `tensors` without first drawing random weights."""
        with torch.device("meta"):
            network = make()
        weights = {key: value.to(self.device, self.dtype) for key, value in tensors.items()}
        try:
            network.load_state_dict(weights, assign=True)
        except RuntimeError as error:
            raise self._misfit() from error
        return network.eval()

    def _misfit(self) -> InputError:
        return InputError(f"{self._path} does not fit its configuration. Download the model again.")
