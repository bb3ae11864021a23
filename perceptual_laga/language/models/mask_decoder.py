"""The mask decoder of SAM and SAM 2, rearranged for many prompts on one photo. The results are the stock ones.

A prompt has about nine tokens and the photo 4,096 cells, each of 256 channels. So whatever does not depend on the
prompt is computed once, and the attentions' projections are applied to the tokens instead of the cells. Most of
the remaining work is upscaling, which a mask needs only along its outline.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from perceptual_laga.language.models.attention import merge_heads, split_heads
from perceptual_laga.language.models.layers import Layer
from perceptual_laga.language.models.prompt_encoder import PromptEncoder
from perceptual_laga.slices import batches

HEADS = 8
MASKS = 3
CPU_CELLS, GPU_CELLS = 4 * 4096, 64 * 4096
"""Cells in a batch, over all its prompts. A CPU's batch must fit its cache."""
CERTAIN = 3.0
"""A logit this far from zero is taken to say on which side of the outline all of its cell lies."""

Tokens = Float[Tensor, "n tokens 256"]
Cells = Float[Tensor, "n cells 256"]


@dataclass(frozen=True, eq=False)
class Proposals:
    """SAM's three masks for each prompt, in float32 on the segmenter's device.

    They are in the model's own order: which of the three tends to be the largest differs between checkpoints.
    """

    logits: Float[Tensor, "n 3 side side"]
    """Positive inside the mask. The grid, 256 a side (128 if coarse), spans exactly the photo, whatever its shape."""
    quality: Float[Tensor, "n 3"]
    """The IoU that the model predicts for each mask."""


@dataclass(frozen=True, eq=False)
class Features:
    """What an image encoder hands to the decoder. Only SAM 2 has the finer maps, which join the two upscalings."""

    cells: Float[Tensor, "side side 256"]
    fine: Float[Tensor, "2*side 2*side 64"] | None = None
    finest: Float[Tensor, "4*side 4*side 32"] | None = None

    def halved(self) -> "Features":
        """The same maps at half the resolution."""
        return Features(*(_halved(x) for x in (self.cells, self.fine, self.finest) if x is not None))


class CrossAttention:
    """Attention between tokens and cells, in either direction.

    With W the projection of a cell x at position p, a projected token t scores t·W(x + p) = (Wᵀt)·x + t·Wp. The
    last term's Wp serves every prompt; and in the first layer, where all prompts have the same cells, so does Wx.
    """

    def __init__(
        self, weights: Layer, cells_are: str, positions: Float[Tensor, "cells 256"], common: Cells | None
    ) -> None:
        self._weights = weights
        projection = weights / cells_are
        shared = projection.linear(positions if common is None else positions + common[0])
        self._shared = split_heads(shared, HEADS).mT.contiguous()
        self._unproject = projection.weight.unflatten(0, (HEADS, -1)) if common is None else None

    def _scores(self, tokens: Tokens, tokens_are: str, cells: Cells) -> Float[Tensor, "n heads*tokens cells"]:
        projected = split_heads((self._weights / tokens_are).linear(tokens), HEADS)
        projected = projected * projected.shape[-1] ** -0.5
        scores = (projected @ self._shared).flatten(1, 2)
        if self._unproject is not None:
            scores.baddbmm_((projected @ self._unproject).flatten(1, 2), cells.mT)
        return scores


class TokensFromCells(CrossAttention):
    """Tokens attend to cells. The cells are averaged first, and only the averages are projected to values."""

    def __init__(self, weights: Layer, positions: Float[Tensor, "cells 256"], common: Cells | None = None) -> None:
        super().__init__(weights, "k_proj", positions, common)

    def __call__(self, queries: Tokens, cells: Cells) -> Tokens:
        attention = self._scores(queries, "q_proj", cells).softmax(-1)
        averages = (attention @ (cells[0] if len(cells) == 1 else cells)).unflatten(1, (HEADS, -1))
        values = self._weights / "v_proj"
        mixed = merge_heads(averages @ values.weight.unflatten(0, (HEADS, -1)).mT) + values.bias
        return (self._weights / "out_proj").linear(mixed)


class CellsFromTokens(CrossAttention):
    """Cells attend to tokens, and add what they find. Values are projected to outputs first, and then mixed."""

    def __init__(self, weights: Layer, positions: Float[Tensor, "cells 256"], common: Cells | None = None) -> None:
        super().__init__(weights, "q_proj", positions, common)

    def __call__(self, keys: Tokens, values: Tokens, cells: Cells) -> Cells:
        attention = self._scores(keys, "k_proj", cells).unflatten(1, (HEADS, -1)).softmax(2).flatten(1, 2)
        out = self._weights / "out_proj"
        values = split_heads((self._weights / "v_proj").linear(values), HEADS)
        # Each head's attention sums to one, so each can carry a share of the bias.
        outputs = values @ out.weight.T.unflatten(0, (HEADS, -1)) + out.bias / HEADS
        return torch.baddbmm(cells, attention.mT, outputs.flatten(1, 2))


class Block:
    """One layer of the two-way transformer. `common` is given to the first: the cells that every prompt starts from."""

    def __init__(self, weights: Layer, positions: Float[Tensor, "cells 256"], common: Cells | None) -> None:
        self._weights = weights
        self._is_first = common is not None
        self._read = TokensFromCells(weights / "cross_attn_token_to_image", positions, common)
        self._write = CellsFromTokens(weights / "cross_attn_image_to_token", positions, common)

    def __call__(self, tokens: Tokens, prompts: Tokens, cells: Cells) -> tuple[Tokens, Cells]:
        weights = self._weights
        placed = tokens if self._is_first else tokens + prompts
        attended = (weights / "self_attn").attention(placed, placed, tokens, HEADS)
        tokens = (weights / "norm1").norm(attended if self._is_first else tokens + attended)
        tokens = (weights / "norm2").norm(tokens + self._read(tokens + prompts, cells))
        tokens = (weights / "norm3").norm(tokens + _perceptron([weights / "mlp.lin1", weights / "mlp.lin2"], tokens))
        return tokens, (weights / "norm4").norm(self._write(tokens + prompts, tokens, cells))


class Upscaling:
    """The two 2x2 transposed convolutions as matrix products, so that any cell can be upscaled without the others.

    A cell's 16 pixels come out in quadtree order: by quarter, then by sixteenth.
    """

    def __init__(self, weights: Layer, features: Features) -> None:
        self._norm, cells = weights / 1, len(features.cells) ** 2
        self._matrices = [(weights / index).weight.permute(0, 2, 3, 1).flatten(1, 2).contiguous() for index in (0, 3)]
        self._offsets = [
            bias.expand(cells, 4**depth, -1) if skip is None else _by_cell(skip, depth) + bias
            for depth, bias, skip in ((1, (weights / 0).bias, features.fine), (2, (weights / 3).bias, features.finest))
        ]
        # The last sixteenth of the first quarter touches the cell's centre.
        self._sample_matrices = self._matrices[0][:, :1].contiguous(), self._matrices[1][:, 3:].contiguous()
        self._sample_offsets = self._offsets[0][:, :1].contiguous(), self._offsets[1][:, 3:4].contiguous()

    def sample(self, cells: Cells) -> Float[Tensor, "n cells 32"]:
        """One pixel of every cell."""
        return self._upscale(cells, self._sample_matrices, self._sample_offsets)[:, :, 0]

    def __call__(self, cells: Float[Tensor, "rows 256"], places: Int[Tensor, "rows"]) -> Float[Tensor, "rows 16 32"]:
        return self._upscale(cells, self._matrices, [offsets.index_select(0, places) for offsets in self._offsets])

    def _upscale(self, cells: Tensor, matrices: Sequence[Tensor], offsets: Sequence[Tensor]) -> Tensor:
        quarters = (cells @ matrices[0].flatten(1)).unflatten(-1, matrices[0].shape[1:]).add_(offsets[0])
        pixels = F.gelu(self._norm.norm(quarters, eps=1e-6)) @ matrices[1].flatten(1)
        return F.gelu(pixels.unflatten(-1, matrices[1].shape[1:]).flatten(-3, -2).add_(offsets[1]))


class MaskDecoder:
    """The decoder, bound to one photo."""

    def __init__(self, weights: Layer, prompts: PromptEncoder, features: Features) -> None:
        self._weights = weights
        self._side = len(features.cells)
        self._cells = (features.cells.flatten(0, 1) + prompts.no_mask).to(features.cells.dtype)[None]
        positions = prompts.grid(self._side).to(self._cells)
        self._blocks = [
            Block(layer, positions, None if index else self._cells)
            for index, layer in enumerate((weights / "transformer.layers").numbered())
        ]
        self._last_read = TokensFromCells(weights / "transformer.final_attn_token_to_image", positions)
        self._upscale = Upscaling(weights / "output_upscaling", features)

        # SAM 2 has one more token, in front, and squashes its predicted IoU.
        self._is_sam2 = bool(weights / "obj_score_token")
        names = ["obj_score_token"] * self._is_sam2 + ["iou_token", "mask_tokens"]
        self._output_tokens = torch.cat([(weights / name).weight for name in names])
        # The first mask token is for a single, unambiguous mask, which is not asked for.
        self._wanted = [self._is_sam2 + index for index in (0, 2, 3, 4)]
        self._quality_head = (weights / "iou_prediction_head.layers").numbered()
        self._mask_heads = [(head / "layers").numbered() for head in (weights / "output_hypernetworks_mlps").numbered()]

    def __call__(self, prompts: Tokens, outlines_above: float | None) -> Proposals:
        logits = prompts.new_empty(len(prompts), MASKS, 4 * self._side, 4 * self._side)
        quality = prompts.new_empty(len(prompts), MASKS)
        for batch in batches(len(prompts), (CPU_CELLS if prompts.is_cpu else GPU_CELLS) // self._side**2):
            outputs, cells = self._transform(prompts[batch])
            filters = torch.stack([_perceptron(head, outputs[:, i]) for i, head in enumerate(self._mask_heads) if i], 1)
            predicted = _perceptron(self._quality_head, outputs[:, 0].float())[:, 1:]
            quality[batch] = predicted.sigmoid() if self._is_sam2 else predicted
            if outlines_above is None:
                needed = cells.new_ones(cells.shape[:2], dtype=torch.bool)
            else:
                rough = (filters @ self._upscale.sample(cells).mT).float().unflatten(2, (self._side, -1))
                logits[batch].view(-1, MASKS, self._side, 4, 4 * self._side)[:] = _widened(rough)[:, :, :, None]
                needed = (_near_outline(rough) & (quality[batch, :, None, None] > outlines_above)).any(1).flatten(1)
            self._draw(logits[batch], filters, cells, needed)
        return Proposals(logits, quality)

    def _transform(self, prompts: Tokens) -> tuple[Float[Tensor, "n 4 256"], Cells]:
        """The IoU token and three mask tokens, and the cells, after the two-way transformer."""
        prompts = torch.cat([self._output_tokens.expand(len(prompts), -1, -1), prompts.to(self._cells)], 1)
        tokens, cells = prompts, self._cells
        for block in self._blocks:
            tokens, cells = block(tokens, prompts, cells)
        tokens, prompts = tokens[:, self._wanted], prompts[:, self._wanted]
        tokens = tokens + self._last_read(tokens + prompts, cells)
        return (self._weights / "transformer.norm_final_attn").norm(tokens), cells

    def _draw(
        self,
        logits: Float[Tensor, "n 3 height width"],
        filters: Float[Tensor, "n 3 32"],
        cells: Cells,
        needed: Bool[Tensor, "n cells"],
    ) -> None:
        """Writes the 4x4 logits of each needed cell."""
        blocks = logits.view(len(logits), MASKS, self._side, 2, 2, self._side, 2, 2).permute(0, 2, 5, 1, 3, 6, 4, 7)
        for rows in needed.flatten().nonzero()[:, 0].split(CPU_CELLS // 4 if cells.is_cpu else GPU_CELLS // 4):
            prompt, place = rows // self._side**2, rows % self._side**2
            pixels = self._upscale(cells.flatten(0, 1).index_select(0, rows), place)
            # One product with all the batch's filters is quicker than a small one for each cell.
            products = (filters.flatten(0, 1) @ pixels.flatten(0, 1).T).view(len(filters), MASKS, len(rows), 16)
            own = products[prompt, :, torch.arange(len(rows), device=rows.device)]
            blocks[prompt, place // self._side, place % self._side] = own.float().unflatten(2, (2, 2, 2, 2))


def _near_outline(rough: Float[Tensor, "n 3 side side"]) -> Bool[Tensor, "n 3 side side"]:
    """The cells that, with their eight neighbours, are neither all certainly inside nor all certainly outside."""
    both = F.pad(torch.cat([rough, -rough], 1), (1, 1, 1, 1), value=CERTAIN)
    rows = both[..., :-2, :].minimum(both[..., 1:-1, :]).minimum(both[..., 2:, :])
    inside, outside = rows[..., :-2].minimum(rows[..., 1:-1]).minimum(rows[..., 2:]).chunk(2, 1)
    return inside.maximum(outside) < CERTAIN


def _widened(x: Float[Tensor, "*n width"]) -> Float[Tensor, "*n 4*width"]:
    return torch.stack([x] * 4, -1).flatten(-2)


def _perceptron(layers: list[Layer], x: Tensor) -> Tensor:
    for layer in layers[:-1]:
        x = layer.linear(x).relu_()
    return layers[-1].linear(x)


def _halved(image: Float[Tensor, "height width channels"]) -> Float[Tensor, "height/2 width/2 channels"]:
    return F.avg_pool2d(image.permute(2, 0, 1)[None], 2)[0].permute(1, 2, 0)


def _by_cell(image: Float[Tensor, "height width channels"], depth: int) -> Float[Tensor, "cells pixels channels"]:
    """Each cell's 4^depth pixels, in quadtree order."""
    for _ in range(depth):
        image = image.unflatten(1, (-1, 2)).unflatten(0, (-1, 2)).transpose(1, 2)
    return image.flatten(2, -2).flatten(0, 1)
