"""Attention for transformers' image towers on a CPU that multiplies bfloat16.

There torch's fused kernel does not reach the speed of its plain matrix products, which are far faster so long
as the scores stay in the cache.
"""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformers import AttentionInterface

from perceptual_laga.language.models.layers import batches

NAME = "perceptual_laga_tiled"
SCORES_PER_TILE = 1 << 20


def attention_options(device: torch.device, dtype: torch.dtype) -> dict[str, str]:
    """What selects the fastest attention in the configuration of a network that never masks its attention."""
    return {"attn_implementation": NAME if device.type == "cpu" and dtype == torch.bfloat16 else "sdpa"}


def tiled_attention(
    module: nn.Module,
    query: Float[Tensor, "n heads queries width"],
    key: Float[Tensor, "n heads keys width"],
    value: Float[Tensor, "n heads keys width"],
    attention_mask: None,
    scaling: float,
    **unused: Any,
) -> tuple[Float[Tensor, "n queries heads width"], None]:
    q, k, v = (x.flatten(0, 1).contiguous() for x in (query * scaling, key.mT, value))
    output = torch.empty_like(q)
    queries = max(1, SCORES_PER_TILE // v.shape[1])
    for heads in batches(len(q), max(1, queries // q.shape[1])):
        for rows in batches(q.shape[1], queries):
            torch.bmm((q[heads, rows] @ k[heads]).softmax(-1), v[heads], out=output[heads, rows])
    return output.view(query.shape).transpose(1, 2), None


AttentionInterface.register(NAME, tiled_attention)
