"""A photo's masks, on SAM's own grid: judged, thinned out and stored."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int, UInt8
from scipy import ndimage
from torch import Tensor

from perceptual_laga.language.models import Proposals
from perceptual_laga.language.models.segmenter import GRID
from perceptual_laga.storage import Payload

MIN_AREA = 12
"""In cells: the paper's 400 pixels at 1080p."""
_MIN_QUALITY, _MIN_STABILITY, _SAME_ABOVE = 0.7, 0.85, 0.85
_SPECK = 0.05


@dataclass(frozen=True, eq=False)
class Masks:
    """On the CPU. The grid spans the photo, whatever its shape."""

    coverage: UInt8[Tensor, "n grid grid"]
    """How much of each cell is inside, out of 255."""
    quality: Float[Tensor, "n"]
    """The IoU that SAM predicts."""
    levels: Int[Tensor, "n"]
    """The rank by area among its prompt's three masks: 0 for the whole, 1 for the part and 2 for the subpart."""

    @classmethod
    def accepted(cls, proposals: Proposals, valid: Bool[Tensor, "grid grid"]) -> "Masks":
        """The proposals that SAM is sure of, whose outline is stable, and that lie on the `valid` part of the photo."""
        areas = (proposals.logits > 0).flatten(2).count_nonzero(dim=2)
        levels = areas.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
        sure = (proposals.quality > _MIN_QUALITY) & (areas >= MIN_AREA)
        logits, valid = proposals.logits[sure], valid.to(areas.device)
        core, reach = ((logits > 1) & valid).count_nonzero(dim=(1, 2)), (logits > -1).count_nonzero(dim=(1, 2))
        stable = core > _MIN_STABILITY * reach
        # Logits climb by about four across the cell that an edge passes through.
        coverage = (logits[stable] * 64 + 128).clamp_(0, 255).byte() * valid
        return cls(coverage.cpu(), proposals.quality[sure][stable].cpu(), levels[sure][stable].cpu())

    @classmethod
    def joined(cls, parts: Iterable["Masks"]) -> "Masks":
        none = cls(torch.empty(0, GRID, GRID, dtype=torch.uint8), torch.empty(0), torch.empty(0, dtype=torch.long))
        return cls(*map(torch.cat, zip(*(vars(part).values() for part in (none, *parts)), strict=True)))

    def __getitem__(self, rows: Tensor | list[int]) -> "Masks":
        return Masks(self.coverage[rows], self.quality[rows], self.levels[rows])

    def __len__(self) -> int:
        return len(self.quality)

    @property
    def inside(self) -> Bool[Tensor, "n grid grid"]:
        return self.coverage > 127

    def distinct(self) -> "Masks":
        """The best of each set of near copies, without its specks."""
        ranked = self[self.quality.argsort(descending=True, stable=True)]
        same, kept = overlaps(ranked.inside, ranked.inside) > _SAME_ABOVE, []
        covered = torch.zeros(len(self), dtype=torch.bool)
        for index in range(len(self)):
            if not covered[index]:
                kept.append(index)
                covered |= same[index]
        masks = ranked[kept]
        for coverage in masks.coverage.numpy():
            pieces, _ = ndimage.label(coverage > 0)
            sizes = np.bincount(pieces.ravel(), weights=coverage.ravel())
            coverage *= (sizes >= _SPECK * sizes.max())[pieces]
        return masks

    def to_payload(self) -> Payload:
        deflated = zlib.compress(self.coverage.numpy().tobytes())
        return vars(self) | {"coverage": torch.frombuffer(bytearray(deflated), dtype=torch.uint8)}

    @classmethod
    def from_payload(cls, payload: Payload) -> "Masks":
        coverage = np.frombuffer(zlib.decompress(payload["coverage"].numpy()), np.uint8).reshape(-1, GRID, GRID)
        return cls(torch.tensor(coverage), payload["quality"], payload["levels"])


def overlaps(a: Bool[Tensor, "m grid grid"], b: Bool[Tensor, "n grid grid"]) -> Float[Tensor, "m n"]:
    """The IoU of every pair, counted on packed bits."""
    rows, columns = (np.packbits(x.flatten(1).numpy(), axis=1).view(np.uint64) for x in (a, b))
    shared = np.array([np.bitwise_count(row & columns).sum(axis=1) for row in rows]).reshape(len(a), len(b))
    either = np.bitwise_count(rows).sum(axis=1)[:, None] + np.bitwise_count(columns).sum(axis=1) - shared
    return torch.from_numpy(shared / np.maximum(either, 1)).float()


def bounds(inside: Bool[Tensor, "n grid grid"]) -> Float[Tensor, "n 4"]:
    """Each mask's box, as fractions of the photo: left, top, right, bottom."""
    spans = torch.stack([inside.any(dim=1), inside.any(dim=2)], dim=1).byte()
    return torch.cat([spans.argmax(dim=2), GRID - spans.flip(2).argmax(dim=2)], dim=1) / GRID
