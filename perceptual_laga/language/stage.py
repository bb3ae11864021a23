"""The language stage: from a frozen splat and its photos to the language field."""

import contextlib
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from perceptual_laga import ranks
from perceptual_laga.errors import InputError
from perceptual_laga.language import consensus, hierarchy, prompts
from perceptual_laga.language.evidence import Evidence, KeyPhoto
from perceptual_laga.language.field import LanguageField
from perceptual_laga.language.key_photos import survey
from perceptual_laga.language.masks import MIN_AREA, Masks
from perceptual_laga.language.models import load_encoder, load_segmenter
from perceptual_laga.language.naming import name_objects
from perceptual_laga.language.segmentation import Segmentation
from perceptual_laga.language.settings import LanguageSettings
from perceptual_laga.language.sightings import Spotter
from perceptual_laga.language.tally import Group
from perceptual_laga.language.visibility import blend_matrix
from perceptual_laga.progress import Progress
from perceptual_laga.splat.gaussians import Gaussians
from perceptual_laga.splat.photos import Photos

_KEY_PHOTOS = {"cpu": 16, "cuda": 48}
_FOUND_ABOVE, _MOST_BOXES = 0.8, 80


@contextlib.contextmanager
def _option(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"--pipeline.language.{name.replace('_', '-')}: {error}") from error


class LanguageStage:
    """Making one fetches and checks the models, so do that before training.

    In a job of several ranks, all of them call `build` with the same arguments, and all get the same field.
    """

    def __init__(self, settings: LanguageSettings, device: torch.device | str) -> None:
        for name in ("key_photos", "point_grid", "max_descriptors"):
            with _option(name):
                if (value := getattr(settings, name)) is not None and value < 1:
                    raise InputError(f"{value} is too few. Choose 1 or more.")
        self.settings, self.device = settings, torch.device(device)
        with _option("segmenter"):
            self.segmenter = load_segmenter(settings.segmenter, device)
        with _option("encoder"):
            self.encoder = load_encoder(settings.encoder, device)

    @torch.no_grad()
    def build(self, gaussians: Gaussians, photos: Photos, seed: int, progress: Progress) -> LanguageField:
        settings, gaussians = self.settings, gaussians.map(Tensor.detach)
        count = settings.key_photos or _KEY_PHOTOS[self.device.type]
        surveyed = survey(gaussians, [view.camera for view in photos.views], count, progress)
        evidence = self._gather(gaussians, photos, surveyed.key_photos, progress)
        paper = settings.grouping == "affinity"
        if paper:
            groups = _by_affinity(evidence, self.device, seed, progress)
            members = [group.gaussians for group in groups]
        else:
            groups = consensus.confirmed(evidence, self.device, progress)
            members = hierarchy.with_neighbours(groups, evidence, gaussians, surveyed.seen, progress)
        objects = hierarchy.assemble(groups, members, evidence)
        spotter = Spotter(self.encoder, photos, evidence, gaussians.means.cpu(), settings.blank_crops, every_mask=paper)
        return name_objects(objects, spotter.sightings(groups, progress), self.encoder, settings, seed, progress)

    def _gather(self, gaussians: Gaussians, photos: Photos, indices: list[int], progress: Progress) -> Evidence:
        side, follow = self.settings.point_grid, self.settings.follow_objects
        waiting: dict[int, Segmentation] = {}  # Each holds its photo's embedding. A photo comes back to the same rank.

        def segment(index: int) -> KeyPhoto:
            segmentation = Segmentation(self.segmenter, photos, index)
            if follow:
                waiting[index] = segmentation
            masks = segmentation.on_grid(side) if side else segmentation.explored()
            return KeyPhoto(index, blend_matrix(gaussians, photos.views[index].camera, segmentation.kept), masks)

        evidence = Evidence(ranks.share_out(segment, indices, progress, "Segmenting photos", side_by_side=True))
        if not follow:
            return evidence
        found, key_photos = evidence.holders(consensus.proposed(evidence, self.device, progress)), evidence.photos
        del evidence

        def look_again(photo: KeyPhoto) -> KeyPhoto:
            return KeyPhoto(photo.index, photo.blend, _with_missing(photo, waiting.pop(photo.index), found))

        return Evidence(ranks.share_out(look_again, key_photos, progress, "Following objects", side_by_side=True))


def _with_missing(photo: KeyPhoto, segmentation: Segmentation, found: sparse.csr_array) -> Masks:
    """Asks SAM, by their boxes, for the objects of other photos that this one shows but has no mask of."""
    silhouettes = photo.silhouettes(found)
    areas = torch.tensor([np.count_nonzero(silhouette) for silhouette in silhouettes.numpy()])
    areas, order = areas.sort(descending=True, stable=True)
    silhouettes = silhouettes[order[areas >= MIN_AREA]]
    missing = silhouettes[~photo.masks.include(silhouettes, _FOUND_ABOVE)]
    return Masks.joined([photo.masks, segmentation.in_boxes(prompts.distinct_boxes(missing)[:_MOST_BOXES])]).distinct()


def _by_affinity(evidence: Evidence, device: torch.device, seed: int, progress: Progress) -> list[Group]:
    """On the first rank alone, which needs every photo's blend weights for it."""
    from perceptual_laga.language import affinity  # It takes a second to import HDBSCAN.

    blends = ranks.share_out(lambda photo: photo.blend, evidence.photos)
    for photo, blend in zip(evidence.photos, blends, strict=True):
        photo.blend = blend
    learn = partial(affinity.learn_features, evidence, device, seed, progress)
    return ranks.once(lambda: affinity.cluster(evidence, learn()))
