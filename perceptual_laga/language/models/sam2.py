"""SAM 2 and 2.1: the Hiera image encoder and its feature pyramid, under our mask decoder."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from perceptual_laga.language.models.hiera import Hiera
from perceptual_laga.language.models.layers import Layer
from perceptual_laga.language.models.mask_decoder import Features
from perceptual_laga.language.models.segmenter import CANVAS, GRID, Segmenter, original_names


class Sam2(Segmenter):
    def __init__(self, weights: Path, config: dict[str, Any], device: torch.device) -> None:
        super().__init__(weights, config, device)
        self._tensors = original_names(self._tensors)
        self._expect("no_memory_embedding", "SAM 2")

    def _covered(self, height: int, width: int) -> tuple[int, int]:
        return GRID, GRID

    @cached_property
    def _backbone(self) -> Hiera:
        weights = Layer.of(self._under("vision_encoder.backbone."), self.device, self.dtype)
        return Hiera(weights, self._config["vision_config"]["backbone_config"], CANVAS)

    @cached_property
    def _laterals(self) -> list[Layer]:
        return Layer.of(self._under("vision_encoder.neck.convs."), self.device, self.dtype).numbered()

    def _encode(self, canvas: Float[Tensor, "1 3 1024 1024"]) -> Features:
        """The feature pyramid, without the positional encodings that only video needs."""
        try:
            (finest, fine, cells, top), laterals = self._backbone(canvas), self._laterals
        except KeyError as error:
            raise self._misfit() from error
        cells, top = laterals[1].linear(cells), laterals[0].linear(top)
        cells += top.repeat_interleave(2, 0).repeat_interleave(2, 1) + self._tensors["no_memory_embedding"].to(cells)
        fine = _composed(laterals[2], self._decoder / "conv_s1", fine)
        return Features(cells, fine, _composed(laterals[3], self._decoder / "conv_s0", finest))


def _composed(first: Layer, second: Layer, x: Float[Tensor, "*n before"]) -> Float[Tensor, "*n after"]:
    """Two 1x1 convolutions as one, without the wide map between them."""
    return F.linear(x, second.weight.flatten(1) @ first.weight.flatten(1), second.linear(first.bias))
