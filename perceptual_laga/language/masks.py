"""A photo's masks, on SAM's own grid: judged, thinned out and stored."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int, Shaped, UInt8, UInt64
from scipy import ndimage
from torch import Tensor

from perceptual_laga.language.models import Proposals
from perceptual_laga.language.models.segmenter import GRID
from perceptual_laga.storage import Payload

MIN_AREA = 12
"""In cells: the paper's 400 pixels at 1080p."""
MIN_QUALITY, _MIN_STABILITY, _SAME_ABOVE = 0.7, 0.85, 0.85
_SPECK, _BACKDROP_AREA = 0.05, 0.1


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
        areas = count_above(proposals.logits, 0)
        levels = areas.argsort(dim=1, descending=True, stable=True).argsort(dim=1).flatten()
        (sure,) = ((proposals.quality > MIN_QUALITY) & (areas >= MIN_AREA)).flatten().nonzero(as_tuple=True)
        logits = proposals.logits.flatten(0, 1).index_select(0, sure)
        reach = count_above(logits, -1)
        logits = logits.clamp_max_(torch.where(valid.to(logits.device), torch.inf, -torch.inf))
        (stable,) = (count_above(logits, 1) > _MIN_STABILITY * reach).nonzero(as_tuple=True)
        # Logits climb by about four across the cell that an edge passes through.
        coverage = logits.index_select(0, stable).mul_(64).add_(128).clamp_(0, 255).byte()
        return cls(coverage.cpu(), proposals.quality.flatten()[sure[stable]].cpu(), levels[sure[stable]].cpu())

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
        return inside_of(self.coverage)

    @property
    def shares(self) -> Float[np.ndarray, "n"]:
        """Of the photo."""
        return np.array([np.count_nonzero(mask) / mask.size for mask in self.inside.numpy()], np.float32)

    def distinct(self) -> "Masks":
        """The best of each set of near copies, without its specks."""
        bits, waiting, kept = _Bits.of(self.inside), np.argsort(-self.quality.numpy(), kind="stable"), []
        while len(waiting):
            kept.append(int(waiting[0]))
            waiting = waiting[1:][~bits.like(bits, waiting[0], _SAME_ABOVE)[waiting[1:]]]
        masks = self[kept]
        for coverage in map(cut_out, masks.coverage.numpy()):
            pieces, count = ndimage.label(coverage)
            if count > 1:
                sizes = np.bincount(pieces.ravel(), weights=coverage.ravel())
                coverage *= (sizes >= _SPECK * sizes.max())[pieces]
        return masks

    def include(self, regions: Bool[Tensor, "n grid grid"], above: float) -> Bool[Tensor, "n"]:
        """Whether each region has an IoU above this with one of the masks."""
        mine, theirs = _Bits.of(self.inside), _Bits.of(regions)
        return torch.tensor([mine.like(theirs, row, above).any() for row in range(len(regions))], dtype=torch.bool)

    def to_payload(self) -> Payload:
        deflated = zlib.compress(self.coverage.numpy().tobytes(), level=1)
        return vars(self) | {"coverage": torch.frombuffer(bytearray(deflated), dtype=torch.uint8)}

    def __reduce__(self) -> tuple[object, ...]:
        """Between ranks they travel deflated too."""
        return self.from_payload, (self.to_payload(),)

    @classmethod
    def from_payload(cls, payload: Payload) -> "Masks":
        coverage = np.frombuffer(zlib.decompress(payload["coverage"].numpy()), np.uint8).reshape(-1, GRID, GRID)
        return cls(torch.tensor(coverage), payload["quality"], payload["levels"])


@dataclass(frozen=True, eq=False)
class _Bits:
    """Regions, packed 64 cells to a word."""

    words: UInt64[np.ndarray, "n words"]
    areas: Int[np.ndarray, "n"]

    @classmethod
    def of(cls, regions: Bool[Tensor, "n grid grid"]) -> "_Bits":
        words = np.packbits(regions.flatten(1).numpy(), axis=1).view(np.uint64)
        return cls(words, np.bitwise_count(words).sum(axis=1, dtype=int))

    def like(self, others: "_Bits", row: int, above: float) -> Bool[np.ndarray, "n"]:
        """Which of these have an IoU above this with one of the `others`. Only those of about its area can."""
        area = others.areas[row]
        like = np.minimum(self.areas, area) > above * np.maximum(self.areas, area)
        shared = np.bitwise_count(self.words[like] & others.words[row]).sum(axis=1, dtype=int)
        like[like] = shared > above * (self.areas[like] + area - shared)
        return like


def inside_of(coverage: UInt8[Tensor, "n grid grid"]) -> Bool[Tensor, "n grid grid"]:
    return torch.from_numpy(coverage.numpy() > 127)  # NumPy compares bytes faster than torch does.


def count_above(logits: Float[Tensor, "*n grid grid"], level: float) -> Float[Tensor, "*n"]:
    return torch.gt(logits, level, out=torch.empty_like(logits)).sum(dim=(-2, -1))  # Quicker than by way of bools.


def cut_out(region: Shaped[np.ndarray, "grid grid"]) -> Shaped[np.ndarray, "rows columns"]:
    """A view of the box that holds all but zeros. Most masks are small, so this spares most of any work on them."""
    rows, columns = (np.asarray(region.any(axis=axis)) for axis in (1, 0))
    return region[rows.argmax() : GRID - rows[::-1].argmax(), columns.argmax() : GRID - columns[::-1].argmax()]


def holes(region: Bool[np.ndarray, "grid grid"]) -> Bool[np.ndarray, "grid grid"]:
    """What a region encloses. `binary_fill_holes` takes several times as long."""
    enclosed = region.copy()
    box = cut_out(enclosed)
    outside, _ = ndimage.label(np.pad(~box, 1, constant_values=True))
    box[:] = outside[1:-1, 1:-1] > 1
    return enclosed


def bounds(inside: Bool[Tensor, "n grid grid"]) -> Float[Tensor, "n 4"]:
    """Each mask's box, as fractions of the photo: left, top, right, bottom."""
    spans = torch.from_numpy(np.stack([inside.numpy().any(axis=1), inside.numpy().any(axis=2)], axis=1)).byte()
    return torch.cat([spans.argmax(dim=2), GRID - spans.flip(2).argmax(dim=2)], dim=1) / GRID


def is_backdrop(mask: Bool[np.ndarray, "grid grid"]) -> bool:
    """Whether a mask is large and cut by two of the photo's borders or more, so that its shape says nothing."""
    borders = sum(edge.any() for turned in (mask, mask.T) for edge in (turned[:3], turned[-3:]))
    return bool(borders >= 2 and np.count_nonzero(mask) > _BACKDROP_AREA * mask.size)
