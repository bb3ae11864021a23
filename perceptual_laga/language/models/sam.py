"""The first SAM: the ViT image encoder of segment-anything, under our mask decoder."""

import math
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float
from segment_anything import build_sam_vit_b, build_sam_vit_h, build_sam_vit_l
from torch import Tensor, nn

from perceptual_laga.language.models.mask_decoder import Features
from perceptual_laga.language.models.segmenter import GRID, Segmenter, original_names

BUILDERS = {768: build_sam_vit_b, 1024: build_sam_vit_l, 1280: build_sam_vit_h}
"""By the width of the image encoder."""


class Sam(Segmenter):
    def __init__(self, weights: Path, config: dict[str, Any], device: torch.device) -> None:
        super().__init__(weights, config, device)
        if "vision_encoder.pos_embed" in self._tensors:
            self._tensors = original_names(self._tensors)
        self._expect("image_encoder.pos_embed", "SAM ViT-B, ViT-L or ViT-H")

    def _covered(self, height: int, width: int) -> tuple[int, int]:
        # Even numbers, so that the photo also ends on a whole pixel of the coarse logits.
        rows, columns = (2 * math.ceil(GRID // 2 * side / max(height, width)) for side in (height, width))
        return rows, columns

    @cached_property
    def _image_encoder(self) -> nn.Module:
        build = BUILDERS[self._tensors["image_encoder.pos_embed"].shape[-1]]
        encoder = self._build(lambda: build().image_encoder, self._under("image_encoder."))
        # The neck squares its input, which overflows float16.
        encoder.neck.float().register_forward_pre_hook(lambda _, inputs: inputs[0].float())
        return encoder

    def _encode(self, canvas: Float[Tensor, "1 3 1024 1024"]) -> Features:
        return Features(self._image_encoder(canvas)[0].permute(1, 2, 0).to(self.dtype))
