"""The language stage, with and without the time of its pretrained models.

A segmenter with random weights proposes noise, which would leave the rest of the stage nothing to do. So patches of
even colour, at three sizes, take the place of its masks.
"""

import contextlib
import os
import tempfile
from collections.abc import Callable, Sized
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
from jaxtyping import Bool, Float, UInt8
from skimage.segmentation import felzenszwalb
from torch import Tensor
from torch.nn import functional

from benchmarks.measuring import Cost, costing, judge, report
from perceptual_laga import storage
from perceptual_laga.language.models import Proposals
from perceptual_laga.language.models.segmenter import GRID
from perceptual_laga.language.settings import LanguageSettings
from perceptual_laga.language.stage import LanguageStage
from perceptual_laga.progress import Progress
from perceptual_laga.splat.gaussians import Gaussians
from perceptual_laga.splat.photos import Photos

MOST_SECONDS = 15
_PATCH_SCALES = (800, 250, 80)


class Patches:
    """Answers prompts as a segmenter does, from colour alone."""

    def __init__(self, photo: UInt8[Tensor, "3 height width"], device: torch.device) -> None:
        small = functional.interpolate(photo.cpu()[None] / 255, GRID // 2, mode="area")[0].permute(1, 2, 0).numpy()
        labels = np.stack([felzenszwalb(small, scale=scale, sigma=0.5, min_size=10) for scale in _PATCH_SCALES])
        self._labels = torch.from_numpy(labels.repeat(2, axis=1).repeat(2, axis=2)).to(device)

    def points(self, xy: Float[Tensor, "n 2"]) -> Bool[Tensor, "n 3 grid grid"]:
        x, y = (xy * GRID).long().clamp(0, GRID - 1).to(self._labels.device).T
        return self._labels == self._labels[:, y, x].T[..., None, None]

    def boxes(self, xyxy: Float[Tensor, "n 4"]) -> Bool[Tensor, "n 3 grid grid"]:
        """The patches that lie nine tenths within each box."""
        steps = (torch.arange(GRID, device=self._labels.device) + 0.5) / GRID
        left, top, right, bottom = xyxy.to(steps).T[..., None, None]
        within = (left < steps) & (steps < right) & (top < steps[:, None]) & (steps[:, None] < bottom)
        labels = self._labels.flatten(1).expand(len(xyxy), -1, -1)
        votes = (within.flatten(1)[:, None].float() - 0.9).expand_as(labels)
        totals = votes.new_zeros(labels.shape).scatter_add_(2, labels, votes)
        return (totals.gather(2, labels) > 0).view(len(xyxy), 3, GRID, GRID)


def time_language(gaussians: Gaussians, photos: Photos, settings: LanguageSettings, pretrained: bool) -> None:
    """Runs the stage twice, because its threads overlap the models' time with the rest."""
    device = gaussians.device
    stage = LanguageStage(settings, device)
    real_look = stage.segmenter.look
    found: dict[str, Patches] = {}

    def patches_of(photo: Tensor) -> Patches:
        if (key := storage.digest(photo)) not in found:
            found[key] = Patches(photo, device)
        return found[key]

    def look(photo: Tensor, networks: bool) -> Any:
        patches, seen = patches_of(photo), real_look(photo) if networks else None
        if networks and pretrained:
            return seen
        prompts = ("points", "boxes")
        return SimpleNamespace(**{n: partial(_propose, getattr(patches, n), getattr(seen, n, None)) for n in prompts})

    def embed(inputs: Sized) -> Tensor:
        return functional.normalize(torch.randn(len(inputs), stage.encoder.dim, device=device))

    def build(networks: bool) -> tuple[Cost, str]:
        with (
            tempfile.TemporaryDirectory() as cache,
            mock.patch.dict(os.environ, PERCEPTUAL_LAGA_CACHE=cache),
            mock.patch.object(stage.segmenter, "look", partial(look, networks=networks)),
            contextlib.nullcontext() if networks else mock.patch.multiple(stage.encoder, images=embed, texts=embed),
            costing(device) as cost,
        ):
            field = stage.build(gaussians, photos, 0, Progress())
        return cost, f"{cost}, {len(field.objects)} objects among {len(gaussians):,} Gaussians"

    weights = "pretrained" if pretrained else "random"
    report(f"Language stage, {weights} weights", f"{build(networks=True)[1]}, {stage.segmenter.dtype}")
    cost, figures = build(networks=False)
    report("Language stage, no networks", figures)
    judge("Language stage less its models", cost.seconds, MOST_SECONDS, " s")


def _propose(masks: Callable[[Tensor], Tensor], decode: Callable | None, places: Tensor, **options: Any) -> Proposals:
    if decode is not None:
        decode(places, **options)
    logits = torch.where(masks(places), 8.0, -8.0)
    return Proposals(logits, logits.new_full(logits.shape[:2], 0.9))
