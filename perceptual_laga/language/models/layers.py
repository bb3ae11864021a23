"""Layers applied straight from a checkpoint's tensors, for the forward passes that are our own."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from perceptual_laga.language.models.attention import attend

_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")
_MANY_ROWS = 256
"""Fewer, as in one query, do not repay the packing of a layer's weights."""


@dataclass(frozen=True, eq=False)
class Layer:
    """A place in a checkpoint. `layer / "mlp"` is a place inside it."""

    tensors: dict[str, Tensor]
    prefix: str = ""
    _packed: dict[str, Tensor] = field(default_factory=dict)
    """Weights in oneDNN's own layout, by their place."""

    @classmethod
    def of(cls, tensors: dict[str, Tensor], device: torch.device, dtype: torch.dtype) -> "Layer":
        return cls({key: value.to(device, dtype) for key, value in tensors.items()})

    def __truediv__(self, name: str | int) -> "Layer":
        return replace(self, prefix=f"{self.prefix}{name}.")

    def __bool__(self) -> bool:
        return any(key.startswith(self.prefix) for key in self.tensors)

    def numbered(self) -> list["Layer"]:
        """The layers in a list of modules."""
        layers: list[Layer] = []
        while layer := self / len(layers):
            layers.append(layer)
        return layers

    @property
    def weight(self) -> Tensor:
        return self.tensors[f"{self.prefix}weight"]

    @property
    def bias(self) -> Tensor:
        return self.tensors[f"{self.prefix}bias"]

    def linear(
        self, x: Float[Tensor, "*batch before"], gelu: Literal["none", "tanh"] | None = None
    ) -> Float[Tensor, "*batch after"]:
        """A linear layer, or a 1x1 convolution with channels last, in the precision of `x`.

        Args:
            gelu: Follows it with a GELU, of this approximation.
        """
        x, weight, bias = x.contiguous(), self.weight.flatten(1), self.bias  # Strided rows can take a far slower path.
        if not (_ONEDNN and x.is_cpu and x.dtype == weight.dtype and x.shape[:-1].numel() >= _MANY_ROWS):
            y = F.linear(x, weight.to(x.dtype), bias.to(x.dtype))
            return F.gelu(y, approximate=gelu) if gelu else y
        # What torch.compile would call: it neither repacks the weights each time nor passes over the result again.
        if self.prefix not in self._packed:
            self._packed[self.prefix] = torch.ops.mkldnn._reorder_linear_weight(weight, x.shape[:-1].numel())
        return torch.ops.mkldnn._linear_pointwise(
            x, self._packed[self.prefix], bias, "gelu" if gelu else "none", [], gelu
        )

    def norm(self, x: Float[Tensor, "*batch channels"], eps: float = 1e-5) -> Float[Tensor, "*batch channels"]:
        return F.layer_norm(x, x.shape[-1:], self.weight, self.bias, eps)

    def attention(
        self,
        queries: Float[Tensor, "n few channels"],
        keys: Float[Tensor, "n many channels"],
        values: Float[Tensor, "n many channels"],
        heads: int,
    ) -> Float[Tensor, "n few channels"]:
        inputs = {"q_proj": queries, "k_proj": keys, "v_proj": values}
        q, k, v = ((self / name).linear(x) for name, x in inputs.items())
        return (self / "out_proj").linear(attend(q, k, v, heads))


def standardized(
    images: Float[Tensor, "*n 3 height width"],
    mean: Sequence[float] = (0.485, 0.456, 0.406),
    std: Sequence[float] = (0.229, 0.224, 0.225),
) -> Float[Tensor, "*n 3 height width"]:
    """RGB from 0 to 1, as a network expects it. The defaults are ImageNet's."""
    return (images - images.new_tensor(mean)[:, None, None]) / images.new_tensor(std)[:, None, None]


def max_pooled(x: Float[Tensor, "*n height width channels"]) -> Float[Tensor, "*n height/2 width/2 channels"]:
    """Several times as fast on a CPU as `max_pool2d`, which also finds the indices."""
    x = x[..., :-1:2, :, :].maximum(x[..., 1::2, :, :])
    return x[..., :-1:2, :].maximum(x[..., 1::2, :])
