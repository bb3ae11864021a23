"""SAM 2 and 2.1: the Hiera image encoder of transformers, under our mask decoder."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from transformers.models.sam2.configuration_sam2 import Sam2HieraDetConfig
from transformers.models.sam2.modeling_sam2 import Sam2HieraDetModel

from perceptual_laga.language.models.layers import Layer
from perceptual_laga.language.models.mask_decoder import Features
from perceptual_laga.language.models.segmenter import GRID, Segmenter, original_names


class Sam2(Segmenter):
    def __init__(self, weights: Path, config: dict[str, Any], device: torch.device) -> None:
        super().__init__(weights, config, device)
        self._tensors = original_names(self._tensors)
        self._expect("no_memory_embedding", "SAM 2")

    def _covered(self, height: int, width: int) -> tuple[int, int]:
        return GRID, GRID

    @cached_property
    def _backbone(self) -> Sam2HieraDetModel:
        config = Sam2HieraDetConfig(**self._config["vision_config"]["backbone_config"])
        return self._build(lambda: Sam2HieraDetModel(config), self._under("vision_encoder.backbone."))

    def _encode(self, canvas: Float[Tensor, "1 3 1024 1024"]) -> Features:
        """The feature pyramid, with channels last and without the positional encodings that only video needs."""
        stages = self._backbone(canvas).intermediate_hidden_states
        laterals = Layer.of(self._under("vision_encoder.neck.convs."), self.device, self.dtype).numbered()
        top, cells, fine, finest = (
            lateral.linear(stage[0]) for lateral, stage in zip(laterals, reversed(stages), strict=True)
        )
        cells += top.repeat_interleave(2, 0).repeat_interleave(2, 1) + self._tensors["no_memory_embedding"].to(cells)
        return Features(cells, (self._decoder / "conv_s1").linear(fine), (self._decoder / "conv_s0").linear(finest))
