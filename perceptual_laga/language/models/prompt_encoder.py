"""The prompt encoder of SAM and SAM 2. It stays in float32: bfloat16 would round a position to four pixels."""

import math

import torch
from jaxtyping import Float
from torch import Tensor

from perceptual_laga.language.models.layers import Layer


class PromptEncoder:
    """Coordinates are fractions of the image encoder's input."""

    def __init__(self, weights: Layer) -> None:
        self._frequencies = weights.tensors["pe_layer.positional_encoding_gaussian_matrix"]
        self._padding = (weights / "not_a_point_embed").weight
        self.no_mask = (weights / "no_mask_embed").weight
        # SAM 2 keeps the roles (outside, inside, two corners) in one table, and also pads its boxes.
        roles = weights / "point_embeddings"
        self._pads_boxes = not roles.numbered()
        self._roles = torch.cat([role.weight for role in roles.numbered() or [roles]])

    def points(self, xy: Float[Tensor, "n 2"]) -> Float[Tensor, "n 2 256"]:
        return self._padded(self._position(xy[:, None]) + self._roles[1])

    def boxes(self, corners: Float[Tensor, "n 2 2"]) -> Float[Tensor, "n tokens 256"]:
        tokens = self._position(corners) + self._roles[2:]
        return self._padded(tokens) if self._pads_boxes else tokens

    def grid(self, side: int) -> Float[Tensor, "cells 256"]:
        """The positions of the centres of a square grid's cells, row by row."""
        centres = (torch.arange(side, device=self._frequencies.device) + 0.5) / side
        return self._position(torch.cartesian_prod(centres, centres).flip(1))

    def _position(self, xy: Float[Tensor, "*n 2"]) -> Float[Tensor, "*n 256"]:
        angles = 2 * math.pi * (2 * xy.to(self._frequencies) - 1) @ self._frequencies
        return torch.cat([angles.sin(), angles.cos()], -1)

    def _padded(self, tokens: Float[Tensor, "n tokens 256"]) -> Float[Tensor, "n tokens+1 256"]:
        return torch.cat([tokens, self._padding.expand(len(tokens), 1, -1)], 1)
