"""The interface of models that propose masks for points and boxes."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from jaxtyping import Float, UInt8
from torch import Tensor

from perceptual_laga.language.models.layers import Layer, standardized
from perceptual_laga.language.models.mask_decoder import Features, MaskDecoder, Proposals
from perceptual_laga.language.models.pretrained import Pretrained
from perceptual_laga.language.models.prompt_encoder import PromptEncoder

CANVAS = 1024
"""The side of the image encoders' square input, in pixels."""
GRID = 256
"""The side of the mask logits."""

# From transformers' names for the tensors of SAM and SAM 2 to segment-anything's, applied in order.
RENAMES = (
    (r"^vision_encoder\.layers", "image_encoder.blocks"),
    (r"^vision_encoder\.patch_embed\.projection", "image_encoder.patch_embed.proj"),
    (r"^vision_encoder\.pos_embed", "image_encoder.pos_embed"),
    (r"^vision_encoder\.neck\.conv1", "image_encoder.neck.0"),
    (r"^vision_encoder\.neck\.layer_norm1", "image_encoder.neck.1"),
    (r"^vision_encoder\.neck\.conv2", "image_encoder.neck.2"),
    (r"^vision_encoder\.neck\.layer_norm2", "image_encoder.neck.3"),
    (r"^shared_image_embedding\..*", "prompt_encoder.pe_layer.positional_encoding_gaussian_matrix"),
    (r"\.point_embed\.", ".point_embeddings."),
    (r"upscale_conv1", "output_upscaling.0"),
    (r"upscale_layer_norm", "output_upscaling.1"),
    (r"upscale_conv2", "output_upscaling.3"),
    (r"^((mask_decoder|image_encoder)\..*)layer_norm", r"\1norm"),
    (r"\.o_proj", ".out_proj"),
    (r"^(mask_decoder\..*\.mlp)\.proj_in", r"\1.lin1"),
    (r"^(mask_decoder\..*\.mlp)\.proj_out", r"\1.lin2"),
    (r"(_head|_mlps\.\d)\.layers\.0", r"\1.layers.1"),
    (r"(_head|_mlps\.\d)\.proj_in", r"\1.layers.0"),
    (r"(_head|_mlps\.\d)\.proj_out", r"\1.layers.2"),
)


def original_names(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """A checkpoint in transformers' format under segment-anything's names, which our decoder reads too."""

    def rename(key: str) -> str:
        for pattern, replacement in RENAMES:
            key = re.sub(pattern, replacement, key)
        return key

    return {rename(key): value for key, value in tensors.items()}


@dataclass(frozen=True, eq=False)
class Embedded:
    """A photo that the image encoder has seen. Coordinates are fractions of its width and height, from 0 to 1.

    Two options trade exactness for time. With `outlines_above`, only the masks of a higher quality than that are
    worked out in full, and only near their outlines; elsewhere one logit stands for 4x4. With `coarse`, everything is
    at half the resolution, which large masks bear and small ones may not.
    """

    prompts: PromptEncoder
    weights: Layer
    features: Features
    covered: tuple[int, int]
    """The rows and columns, out of `GRID`, that the photo covers. The rest is padding."""

    def points(self, xy: Float[Tensor, "n 2"], coarse: bool = False, outlines_above: float | None = None) -> Proposals:
        return self._decode(self.prompts.points(self._on_canvas(xy)), coarse, outlines_above)

    def boxes(self, xyxy: Float[Tensor, "n 4"], coarse: bool = False, outlines_above: float | None = None) -> Proposals:
        return self._decode(self.prompts.boxes(self._on_canvas(xyxy.unflatten(1, (2, 2)))), coarse, outlines_above)

    def _on_canvas(self, xy: Float[Tensor, "*n 2"]) -> Float[Tensor, "*n 2"]:
        return xy * torch.tensor(self.covered[::-1], device=xy.device) / GRID

    def _decode(self, prompts: Float[Tensor, "n tokens 256"], coarse: bool, outlines_above: float | None) -> Proposals:
        # Made anew for each call, as that takes less than one prompt does, so that a waiting photo holds only its maps.
        decoder = MaskDecoder(self.weights, self.prompts, self.features.halved() if coarse else self.features)
        proposals = decoder(prompts, outlines_above)
        if self.covered == (GRID, GRID):
            return proposals
        side = proposals.logits.shape[-1]
        rows, columns = (count * side // GRID for count in self.covered)
        return replace(proposals, logits=F.interpolate(proposals.logits[..., :rows, :columns], side, mode="bilinear"))


class Segmenter(Pretrained, ABC):
    @torch.no_grad()
    def look(self, photo: UInt8[Tensor, "3 height width"]) -> Embedded:
        """Runs the image encoder, once for any number of prompts."""
        rows, columns = self._covered(*photo.shape[1:])
        height, width = rows * CANVAS // GRID, columns * CANVAS // GRID
        pixels = F.interpolate(photo.to(self.device)[None] / 255, (height, width), mode="bilinear", antialias=True)
        canvas = F.pad(standardized(pixels), (0, CANVAS - width, 0, CANVAS - height))
        features = self._encode(canvas.to(self.dtype, memory_format=torch.channels_last))
        return Embedded(self._prompts, self._decoder, features, (rows, columns))

    @cached_property
    def _decoder(self) -> Layer:
        return Layer.of(self._under("mask_decoder."), self.device, self.dtype)

    @cached_property
    def _prompts(self) -> PromptEncoder:
        return PromptEncoder(Layer.of(self._under("prompt_encoder."), self.device, torch.float32))

    @abstractmethod
    def _covered(self, height: int, width: int) -> tuple[int, int]:
        """The rows and columns of the logits that a photo of this size is scaled to."""

    @abstractmethod
    def _encode(self, canvas: Float[Tensor, "1 3 1024 1024"]) -> Features: ...
