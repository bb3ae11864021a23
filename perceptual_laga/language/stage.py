"""The language stage: from a frozen splat and its photos to the language field."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from perceptual_laga.errors import InputError
from perceptual_laga.language import affinity, consensus, hierarchy, prompts
from perceptual_laga.language.evidence import Evidence, Group, KeyPhoto, membership
from perceptual_laga.language.field import LanguageField
from perceptual_laga.language.masks import MIN_AREA, Masks, overlaps
from perceptual_laga.language.models import load_encoder, load_segmenter
from perceptual_laga.language.naming import name_objects
from perceptual_laga.language.segmentation import Segmentation
from perceptual_laga.language.settings import LanguageSettings
from perceptual_laga.language.sightings import Spotter
from perceptual_laga.language.visibility import blend_matrix, survey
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
    """Making one fetches and checks the models, so do that before training."""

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
        paper = settings.grouping == "affinity"  # It embeds every mask, and fills nothing in.
        if paper:
            groups = affinity.cluster(evidence, affinity.learn_features(evidence, self.device, seed, progress))
        else:
            groups = consensus.confirmed(evidence, progress)
        objects = hierarchy.assemble(groups, evidence, gaussians, surveyed.seen & (not paper), progress)
        spotter = Spotter(self.encoder, photos, evidence, gaussians.means, settings.blank_crops, every_mask=paper)
        return name_objects(objects, spotter.sightings(groups, progress), self.encoder, settings, seed, progress)

    def _gather(self, gaussians: Gaussians, photos: Photos, indices: list[int], progress: Progress) -> Evidence:
        side, key_photos, segmentations = self.settings.point_grid, [], []
        for index in progress.track(indices, "Segmenting photos"):
            segmentation = Segmentation(self.segmenter, photos, index)
            masks = segmentation.on_grid(side) if side else segmentation.explored()
            key_photos.append(
                KeyPhoto(index, blend_matrix(gaussians, photos.views[index].camera, segmentation.kept), masks)
            )
            if self.settings.follow_objects:  # It holds the photo's embedding until then.
                segmentations.append(segmentation)
        first = Evidence(key_photos)
        if not self.settings.follow_objects:
            return first
        found = consensus.without_heaps([candidate.group for candidate in consensus.candidates(first, progress)], first)
        pairs = list(zip(key_photos, segmentations, strict=True))
        return Evidence([_look_again(*pair, found) for pair in progress.track(pairs, "Following objects")])


def _look_again(photo: KeyPhoto, segmentation: Segmentation, found: list[Group]) -> KeyPhoto:
    """Asks SAM, by their boxes, for the objects of other photos that this one shows but has no mask of."""
    silhouettes = photo.silhouettes(membership(found, photo.blend.shape[1]))
    areas, order = silhouettes.flatten(1).count_nonzero(dim=1).sort(descending=True, stable=True)
    silhouettes = silhouettes[order[areas >= MIN_AREA]]
    missing = silhouettes[~(overlaps(silhouettes, photo.masks.inside) > _FOUND_ABOVE).any(dim=1)]
    asked = segmentation.in_boxes(prompts.distinct_boxes(missing)[:_MOST_BOXES])
    return replace(photo, masks=Masks.joined([photo.masks, asked]).distinct())
