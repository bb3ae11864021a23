"""Layers applied straight from a checkpoint's tensors, for the forward passes that are our own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Layer:
    """A place in a checkpoint. `layer / "mlp"` is a place inside it."""

    tensors: dict[str, Tensor]
    prefix: str = ""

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

    def linear(self, x: Float[Tensor, "*batch before"]) -> Float[Tensor, "*batch after"]:
        """A linear layer, or a 1x1 convolution with channels last, in the precision of `x`."""
        return F.linear(x, self.weight.flatten(1).to(x.dtype), self.bias.to(x.dtype))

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
        q, k, v = (split_heads((self / name).linear(x), heads) for name, x in inputs.items())
        return (self / "out_proj").linear(merge_heads(F.scaled_dot_product_attention(q, k, v)))


def batches(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


def split_heads(x: Float[Tensor, "*n tokens channels"], heads: int) -> Float[Tensor, "*n heads tokens width"]:
    return x.unflatten(-1, (heads, -1)).transpose(-3, -2)


def merge_heads(x: Float[Tensor, "*n heads tokens width"]) -> Float[Tensor, "*n tokens channels"]:
    return x.transpose(-3, -2).flatten(-2)


def standardized(
    images: Float[Tensor, "*n 3 height width"],
    mean: Sequence[float] = (0.485, 0.456, 0.406),
    std: Sequence[float] = (0.229, 0.224, 0.225),
) -> Float[Tensor, "*n 3 height width"]:
    """RGB from 0 to 1, as a network expects it. The defaults are ImageNet's."""
    return (images - images.new_tensor(mean)[:, None, None]) / images.new_tensor(std)[:, None, None]
