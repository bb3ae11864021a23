"""Objects as sets of masks that agree in 3D, each with the Gaussians that those masks vote for.

Unlike one partition for each of SAM's levels, this does not need SAM to put a thing at the same level in every photo.
"""

import numpy as np
import torch

from perceptual_laga.language import heaps
from perceptual_laga.language.evidence import Evidence
from perceptual_laga.language.growth import Candidate, grow
from perceptual_laga.language.tally import Group, iou
from perceptual_laga.progress import Progress

_VOTERS = 2048
"""Masks are matched on a sample of up to this many Gaussians a thing, so that a larger splat takes no longer."""
_SAME = 0.8
"""The IoU above which two objects are one."""
_AGREEMENT, _FEWEST_MASKS = 0.4, 3
"""An object needs this share of the photos that show it, and so many of them."""


def _candidates(evidence: Evidence, device: torch.device, progress: Progress) -> list[Candidate]:
    """Every distinct object that some mask starts, best supported first."""
    sample = evidence.sample(_VOTERS / len(evidence.photos))
    if not len(sample.weight):
        return []
    grown = grow(sample, np.argsort(-evidence.quality, kind="stable"), device, progress)
    found = sorted((candidate for candidate in grown if candidate.support > 0), key=lambda each: -each.support)
    shared = sample.shared_weight(sample.elect([candidate.masks for candidate in found]))
    same = iou(shared, shared.diagonal(), shared.diagonal()[:, None]) > _SAME
    kept: list[int] = []
    for index in range(len(found)):
        if not same[index, kept].any():
            kept.append(index)
    return [found[index] for index in kept]


def proposed(evidence: Evidence, device: torch.device, progress: Progress) -> list[Group]:
    """The objects that any photo has found."""
    groups = evidence.elect([each.masks for each in _candidates(evidence, device, progress)])
    return heaps.without_scattered(groups, evidence)


def confirmed(evidence: Evidence, device: torch.device, progress: Progress) -> list[Group]:
    """The objects that many of the photos that show them agree on."""
    least = min(_FEWEST_MASKS, -(-len(evidence.photos) // 4))
    agreed = [c for c in _candidates(evidence, device, progress) if c.agreement > _AGREEMENT and len(c.masks) >= least]
    groups, agreement = evidence.elect([c.masks for c in agreed]), np.array([c.agreement for c in agreed])
    return heaps.without_heaps(groups, agreement, evidence)
