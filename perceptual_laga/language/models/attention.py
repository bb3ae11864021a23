"""Attention without a mask, in whichever way the device does it fastest."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from perceptual_laga.slices import batches

SCORES_PER_TILE = 1 << 20
_FEW_KEYS = 16


def attend(
    query: Float[Tensor, "n queries channels"],
    key: Float[Tensor, "n keys channels"],
    value: Float[Tensor, "n keys channels"],
    heads: int,
) -> Float[Tensor, "n queries channels"]:
    # In bfloat16 on a CPU, torch's fused kernel has under half the speed of its plain matrix products.
    tile = query.is_cpu and query.dtype == torch.bfloat16 and key.shape[1] >= _FEW_KEYS
    kernel = tiled_attention if tile else F.scaled_dot_product_attention
    return merge_heads(kernel(split_heads(query, heads), split_heads(key, heads), split_heads(value, heads)))


def tiled_attention(
    query: Float[Tensor, "n heads queries width"],
    key: Float[Tensor, "n heads keys width"],
    value: Float[Tensor, "n heads keys width"],
) -> Float[Tensor, "n heads queries width"]:
    """Ordinary attention, for as many heads or queries at a time as keep their scores in the cache."""
    q, k, v = (x.contiguous().flatten(0, 1) for x in (query * query.shape[-1] ** -0.5, key, value))
    k, output = k.mT if k.shape[1] ** 2 < SCORES_PER_TILE else k.mT.contiguous(), torch.empty_like(q)
    queries = max(1, SCORES_PER_TILE // v.shape[1])
    for heads in batches(len(q), max(1, queries // q.shape[1])):
        for rows in batches(q.shape[1], queries):
            torch.bmm((q[heads, rows] @ k[heads]).softmax(-1), v[heads], out=output[heads, rows])
    return output.view(query.shape)


def split_heads(x: Float[Tensor, "*n tokens channels"], heads: int) -> Float[Tensor, "*n heads tokens width"]:
    return x.unflatten(-1, (heads, -1)).transpose(-3, -2)


def merge_heads(x: Float[Tensor, "*n heads tokens width"]) -> Float[Tensor, "*n tokens channels"]:
    return x.transpose(-3, -2).flatten(-2)
