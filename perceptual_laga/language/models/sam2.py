"""SAM 2 and 2.1: the Hiera image encoder of transformers, under our mask decoder."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn
from transformers.models.sam2.configuration_sam2 import Sam2HieraDetConfig
from transformers.models.sam2.modeling_sam2 import Sam2HieraDetModel, Sam2MultiScaleBlock

from perceptual_laga.language.models.attention import attention_options
from perceptual_laga.language.models.layers import Layer
from perceptual_laga.language.models.mask_decoder import Features
from perceptual_laga.language.models.segmenter import GRID, Segmenter, original_names

STRIP_VALUES = 1 << 19


class InStrips(nn.Module):
    """Runs a block on a few rows of its windows at a time, which changes nothing but keeps its work in the cache."""

    def __init__(self, block: Sam2MultiScaleBlock) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: Float[Tensor, "1 height width channels"], **options: Any) -> Tensor:
        window = self.block.window_size
        rows = window * max(1, STRIP_VALUES // x[0, :window].numel())
        return torch.cat([self.block(strip, **options) for strip in x.split(rows, 1)], 1)


class Sam2(Segmenter):
    def __init__(self, weights: Path, config: dict[str, Any], device: torch.device) -> None:
        super().__init__(weights, config, device)
        self._tensors = original_names(self._tensors)
        self._expect("no_memory_embedding", "SAM 2")

    def _covered(self, height: int, width: int) -> tuple[int, int]:
        return GRID, GRID

    @cached_property
    def _backbone(self) -> Sam2HieraDetModel:
        attention = attention_options(self.device, self.dtype)
        config = Sam2HieraDetConfig(**self._config["vision_config"]["backbone_config"] | attention)
        backbone = self._build(lambda: Sam2HieraDetModel(config), self._under("vision_encoder.backbone."))
        if self.device.type == "cpu":
            backbone.blocks = nn.ModuleList(
                InStrips(block) if block.window_size else block for block in backbone.blocks
            )
        return backbone

    def _encode(self, canvas: Float[Tensor, "1 3 1024 1024"]) -> Features:
        """The feature pyramid, with channels last and without the positional encodings that only video needs."""
        stages = self._backbone(canvas).intermediate_hidden_states
        laterals = Layer.of(self._under("vision_encoder.neck.convs."), self.device, self.dtype).numbered()
        finest, fine, cells, top = (stage[0] for stage in stages)
        cells, top = laterals[1].linear(cells), laterals[0].linear(top)
        cells += top.repeat_interleave(2, 0).repeat_interleave(2, 1) + self._tensors["no_memory_embedding"].to(cells)
        fine = _composed(laterals[2], self._decoder / "conv_s1", fine)
        return Features(cells, fine, _composed(laterals[3], self._decoder / "conv_s0", finest))


def _composed(first: Layer, second: Layer, x: Float[Tensor, "*n before"]) -> Float[Tensor, "*n after"]:
    """Two 1x1 convolutions as one, without the wide map between them."""
    return F.linear(x, second.weight.flatten(1) @ first.weight.flatten(1), second.linear(first.bias))
