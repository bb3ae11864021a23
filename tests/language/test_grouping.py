"""Grouping on a flat world: 64x64 Gaussians, each of which fills 4x4 cells of every photo that shows it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from perceptual_laga import ranks
from perceptual_laga.language import affinity, consensus, heaps, hierarchy
from perceptual_laga.language.evidence import Evidence, KeyPhoto
from perceptual_laga.language.field import Objects
from perceptual_laga.language.key_photos import representatives
from perceptual_laga.language.masks import GRID, Masks
from perceptual_laga.language.stage import _by_affinity
from perceptual_laga.language.tally import Group
from perceptual_laga.progress import Progress
from tests.compute.reference import random_scene
from tests.jobs import run_job

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SIDE = 64
COUNT = SIDE**2 + 3
"""The last three are in no photo's heaviest Gaussians."""


def patch(left, top, right, bottom):
    rows, columns = np.mgrid[top:bottom, left:right]
    return frozenset((rows * SIDE + columns).ravel().tolist())


BEAR, HEAD, NOSE, CUP = patch(4, 4, 30, 40), patch(4, 4, 30, 16), patch(14, 8, 20, 13), patch(40, 20, 56, 40)
GROUND = patch(0, 0, SIDE, SIDE) - BEAR - CUP


def photo(shift, things, levels=None):
    shown = np.roll(np.arange(SIDE**2).reshape(SIDE, SIDE), shift, axis=0).repeat(4, axis=0).repeat(4, axis=1)
    blend = sparse.csr_array((np.ones(GRID**2, np.float32), (np.arange(GRID**2), shown.ravel())), (GRID**2, COUNT))
    inside = np.array([np.isin(shown, list(thing)) for thing in things], bool).reshape(-1, GRID, GRID)
    levels = torch.tensor(levels or [0] * len(things), dtype=torch.long)
    return KeyPhoto(shift, blend, Masks(255 * torch.from_numpy(inside).byte(), torch.full((len(things),), 0.9), levels))


def dots(means):
    return replace(random_scene(0, len(means))[0], means=means, scales=torch.full_like(means, -1))


def confirmed(evidence):
    return consensus.confirmed(evidence, DEVICE, Progress())


def assembled(groups, evidence, gaussians, seen):
    members = hierarchy.with_neighbours(groups, evidence, gaussians, seen, Progress())
    return hierarchy.assemble(groups, members, evidence)


def sets(groups):
    return {frozenset(group.gaussians.tolist()) for group in groups}


def test_what_most_photos_agree_on_is_an_object_and_one_photos_mistake_is_not():
    photos = [photo(shift, [BEAR, NOSE, CUP][: 2 + shift % 2]) for shift in range(8)]
    photos.append(photo(9, [patch(20, 30, 45, 50)]))
    assert sets(confirmed(Evidence(photos))) == {BEAR, NOSE, CUP}


def test_two_things_apart_are_not_also_a_third():
    evidence = Evidence([photo(shift, [HEAD, CUP, HEAD | CUP]) for shift in range(4)])
    assert sets(confirmed(evidence)) == {HEAD, CUP}


@pytest.mark.parametrize(
    ("shifts", "surer", "heap"), [((0, 1, 8), 0.9, True), ((0, 1, 8), 0.8, False), ((0, 1, 2), 0.9, False)]
)
def test_a_pair_that_is_seldom_seen_apart_is_a_heap_if_one_of_them_is_surer(shifts, surer, heap):
    glass, apple = patch(4, 46, 14, 56), patch(4, 56, 14, 62)  # A shift of 8 puts the photo's edge between them.
    evidence = Evidence([photo(shift, [glass, apple, glass | apple]) for shift in shifts])
    groups = [Group(np.array(sorted(thing)), np.arange(3)) for thing in (glass, apple, glass | apple)]
    kept = sets(heaps.without_heaps(groups, np.array([0.8, surer, 0.8]), evidence))
    assert kept == {glass, apple} | (set() if heap else {glass | apple})


def test_a_large_thing_that_mostly_comes_with_a_small_one_beside_it_is_kept_without_it():
    crumb = patch(40, 20, 52, 32)
    evidence = Evidence([photo(shift, [HEAD, BEAR - HEAD, crumb, BEAR | crumb]) for shift in range(4)])
    assert sets(confirmed(evidence)) == {BEAR, HEAD, BEAR - HEAD, crumb}


def test_affinity_features_cluster_into_each_levels_objects():
    things = [BEAR, CUP, GROUND, HEAD, BEAR - HEAD, CUP, GROUND]
    evidence = Evidence([photo(shift, things, [0, 0, 0, 1, 1, 1, 1]) for shift in range(4)])
    found = sets(affinity.cluster(evidence, affinity.learn_features(evidence, torch.device("cpu"), 0, Progress())))
    for thing in things:
        assert max(len(thing & other) / len(thing | other) for other in found) > 0.95


def group_on_a_rank():
    evidence = Evidence(ranks.share_out(lambda shift: photo(shift, [HEAD, CUP, HEAD | CUP], [1, 1, 0]), range(4)))
    held = [hasattr(each, "blend") for each in evidence.photos]
    return held, sets(confirmed(evidence)), len(_by_affinity(evidence, DEVICE, 0, Progress()))


def test_blend_weights_stay_on_their_rank_unless_affinity_needs_them(tmp_path):
    first, second = run_job(2, tmp_path, group_on_a_rank)
    assert (first[0], second[0]) == ([True, False] * 2, [False, True] * 2)
    assert first[1] == second[1] == {HEAD, CUP} and first[2] == second[2] > 0


@pytest.mark.parametrize("count", [1, 3])
def test_photos_without_masks_give_no_objects(count):
    evidence = Evidence([photo(shift, []) for shift in range(count)])
    assert confirmed(evidence) == []
    assert affinity.cluster(evidence, affinity.learn_features(evidence, torch.device("cpu"), 0, Progress())) == []
    assert len(assembled([], evidence, dots(torch.rand(COUNT, 3)), torch.ones(COUNT, dtype=torch.bool))) == 0


@pytest.mark.parametrize("per_mask", [8, 32])
def test_a_sample_is_bounded_by_the_masks_and_keeps_their_areas_large_or_small(per_mask):
    evidence = Evidence([photo(shift, [GROUND, BEAR, NOSE]) for shift in range(4)])
    sample = evidence.sample(per_mask)
    assert len(sample.weight) <= per_mask * len(evidence.areas)
    np.testing.assert_allclose(sample.areas, evidence.areas, rtol=0.1)


def test_parts_know_their_wholes_and_only_close_gaussians_that_were_seen_are_filled_in():
    evidence = Evidence([photo(shift, [NOSE, CUP, BEAR, HEAD]) for shift in range(4)])
    groups = sorted(confirmed(evidence), key=lambda group: -len(group.gaussians))
    places = torch.cartesian_prod(*[torch.arange(SIDE)] * 2, torch.zeros(1).long()).float()
    # Above the nose: close and seen, far and seen, close but unseen.
    unvoted, seen = torch.tensor([[10.0, 16.5, z] for z in (0.1, 30, 0.1)]), torch.arange(COUNT) < COUNT - 1
    objects = assembled(groups, evidence, dots(torch.cat([places, unvoted])), seen)
    assert objects.parents.tolist() == [-1, -1, 0, 2]
    assert objects.levels.tolist() == [0, 0, 1, 2]
    assert [objects.gaussians_of([id])[-3:].tolist() for id in range(4)] == [[id != 1, False, False] for id in range(4)]


@given(st.integers(0, 999), st.integers(1, 70))
def test_cells_keep_any_overlapping_sets(seed, count):
    rows = torch.rand(count, 50, generator=torch.Generator().manual_seed(seed)) < 0.3
    objects = Objects.of(list(rows), 50, torch.zeros(count), torch.zeros(count))
    assert all(torch.equal(objects.gaussians_of([id]), row) for id, row in enumerate(rows))


def test_key_photos_come_from_every_side():
    angles = torch.tensor([0.0, 0.1, 0.2, 0.3, 2.0, 2.1, 4.0])
    assert {round(angles[i].item()) for i in representatives((angles[:, None] - angles).cos(), 3)} == {0, 2, 4}


def test_a_wide_gaussian_far_behind_an_object_is_no_part_of_it():
    evidence = Evidence([photo(shift, [CUP]) for shift in range(4)])
    gaussians, stray = (
        dots(torch.cartesian_prod(torch.arange(SIDE + 1), torch.arange(SIDE), torch.arange(1))[:COUNT].float()),
        min(CUP),
    )
    gaussians.means[stray], gaussians.scales[stray] = torch.tensor([60.0, 5, 20]), 3
    groups, seen = confirmed(evidence), torch.arange(COUNT) < SIDE**2
    cup = assembled(groups, evidence, gaussians, seen).gaussians_of([0])
    assert set(cup.nonzero()[:, 0].tolist()) == CUP - {stray}


@pytest.mark.parametrize(("epsilon", "count"), [(0.01, 4), (0.3, 2)])
def test_clusters_nearer_than_epsilon_are_one(epsilon, count):
    centres = torch.tensor([[0, 0], [0.1, 0], [1, 0], [1.1, 0]]).repeat_interleave(5, dim=0)
    prototypes = centres + 0.002 * torch.randn(20, 2, generator=torch.Generator().manual_seed(0))
    assert len(set(affinity._clusters(prototypes, epsilon, 3))) == count


def test_an_object_of_one_gaussian_keeps_it():
    evidence = Evidence([photo(shift, [patch(9, 9, 10, 10)]) for shift in range(4)])
    objects = assembled(confirmed(evidence), evidence, dots(torch.rand(COUNT, 3)), torch.arange(COUNT) < SIDE**2)
    assert objects.gaussians_of([0]).nonzero().tolist() == [[9 * SIDE + 9]]
