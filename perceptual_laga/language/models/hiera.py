"""Hiera, the image encoder of SAM 2, straight from a checkpoint in transformers' format. Channels come last."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from perceptual_laga.language.models.attention import attend
from perceptual_laga.language.models.layers import Layer, max_pooled

STRIP_VALUES = 1 << 18
"""A CPU takes a block through about this many values at a time, which changes nothing but keeps them in its cache."""

Map = Float[Tensor, "height width channels"]


@dataclass(frozen=True, eq=False)
class Block:
    weights: Layer
    heads: int
    window: int
    """The side of the squares that attention stays within."""
    pools: bool
    """A stage's first block halves the map's sides and doubles its channels."""
    eps: float

    def __call__(self, x: Map) -> Map:
        rows = self.window * max(1, STRIP_VALUES // x[: self.window].numel()) if x.is_cpu else len(x)
        return torch.cat([self._strip(strip) for strip in x.split(rows)])

    def _strip(self, x: Map) -> Map:
        weights = self.weights
        normed = (weights / "layer_norm1").norm(x, self.eps)
        query, key, value = (weights / "attn.qkv").linear(_windows(normed, self.window)).chunk(3, dim=-1)
        if self.pools:
            x, query = max_pooled((weights / "proj").linear(normed)), max_pooled(query)
        attended = attend(query.flatten(1, 2), key.flatten(1, 2), value.flatten(1, 2), self.heads)
        x = (weights / "attn.proj").linear(_joined(attended.reshape(query.shape), *x.shape[:2])).add_(x)
        hidden = (weights / "mlp.proj_in").linear((weights / "layer_norm2").norm(x, self.eps), gelu="none")
        return (weights / "mlp.proj_out").linear(hidden).add_(x)


class Hiera:
    def __init__(self, weights: Layer, config: dict[str, Any], canvas: int) -> None:
        self._patches, side = weights / "patch_embed.projection", canvas // 4
        background, tile = weights.tensors["pos_embed"], weights.tensors["pos_embed_window"]
        positions = F.interpolate(background.float(), side, mode="bicubic") + tile.tile([side // tile.shape[-1]] * 2)
        self._positions = positions[0].permute(1, 2, 0).to(tile.dtype, memory_format=torch.contiguous_format)
        self._stages: list[list[Block]] = []
        for stage, depth in enumerate(config["blocks_per_stage"]):
            first, heads = sum(map(len, self._stages)), config["num_attention_heads_per_stage"][stage]
            self._stages.append([])
            for index in range(first, first + depth):
                pools = stage > 0 and index == first
                everywhere = index in config["global_attention_blocks"]
                window = side >> stage if everywhere else config["window_size_per_stage"][stage - pools]
                block = Block(weights / "blocks" / index, heads, window, pools, config["layer_norm_eps"])
                self._stages[-1].append(block)

    def __call__(self, canvas: Float[Tensor, "1 3 side side"]) -> list[Map]:
        """Each stage's map, the finest first."""
        x = F.conv2d(canvas, self._patches.weight, self._patches.bias, stride=4, padding=3)[0].permute(1, 2, 0)
        maps = [x.contiguous().add_(self._positions)]
        for stage in self._stages:
            x = maps[-1]
            for block in stage:
                x = block(x)
            maps.append(x)
        return maps[1:]


def _windows(x: Map, side: int) -> Float[Tensor, "windows side side channels"]:
    if len(x) % side or x.shape[1] % side:
        x = F.pad(x, (0, 0, 0, -x.shape[1] % side, 0, -len(x) % side))
    return x.unflatten(1, (-1, side)).unflatten(0, (-1, side)).transpose(1, 2).flatten(0, 1)


def _joined(windows: Float[Tensor, "windows side side channels"], height: int, width: int) -> Map:
    rows = windows.unflatten(0, (-(-height // windows.shape[1]), -1)).transpose(1, 2)
    return rows.flatten(2, 3).flatten(0, 1)[:height, :width]
