from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from perceptual_laga.language.descriptors import describe
from perceptual_laga.language.field import Baselines, LanguageField, Objects, Sightings
from perceptual_laga.language.query import Answer
from perceptual_laga.language.relevance import margin, similarity
from perceptual_laga.progress import Progress

AXES = torch.eye(64)


def views_of(*axes):
    noise = 0.02 * torch.randn(len(axes), 64, generator=torch.Generator().manual_seed(0))
    embeddings, count = functional.normalize(AXES[list(axes)] + noise), len(axes)
    return Sightings(
        torch.zeros(count).long(), [""] * count, torch.ones(count), torch.zeros(count).bool(), embeddings, []
    )


def answer(margins, parents=None, named=None):
    flags = torch.tensor(named or [False] * len(margins))
    return Answer(torch.tensor(margins), flags, parents or [-1] * len(margins), torch.eye(len(margins)))


@pytest.mark.parametrize("axes", [(0,), (0,) * 6, (0, 0, 0, 0, 1, 1), (0, 0, 1, 1, 2, 2)])
def test_an_object_gets_a_descriptor_for_each_way_that_it_looks(axes):
    assert len(describe(views_of(*axes), most=20, seed=0, progress=Progress()).owners) == len(set(axes))


def test_a_look_that_few_views_share_weighs_less_but_is_not_averaged_away():
    sightings = views_of(0, 0, 0, 0, 1, 1)
    adaptive, averaged = (
        describe(sightings, most=20, seed=0, progress=Progress()),
        describe(sightings, most=1, seed=0, progress=Progress()),
    )
    back, cover = adaptive.weights[adaptive.of_sighting[[0, -1]]]
    assert (back.item(), cover.item()) == pytest.approx((2 / 5**0.5, 1 / 5**0.5), abs=0.05)
    assert (adaptive.vectors @ AXES[1]).max() > 2 * (averaged.vectors @ AXES[1]).max()


def test_the_best_and_its_near_equals_match():
    assert answer([1.0, 3.0, 2.8, -1.0]).matches() == [1, 2]
    assert answer([-0.1, -2.0]).matches() == []


def test_what_lies_mostly_within_a_better_match_is_no_second_instance():
    vase_and_flowers, vase_and_mat, other_vase = torch.arange(0, 6), torch.arange(3, 8), torch.arange(7, 11)
    objects = Objects.of([vase_and_flowers, vase_and_mat, other_vase], 12, torch.zeros(3), torch.full((3,), -1))
    assert replace(answer([3.0, 2.9, 2.8]), overlaps=objects.overlaps()).matches() == [0, 2]


def test_a_plain_name_finds_all_of_its_kind():
    assert answer([1.0, 3.0, 1.0, -1.0], named=[True, True, False, True]).matches() == [1, 0]


def test_a_plain_name_leaves_out_parts_of_other_things_that_fit_far_worse():
    near_book, far_book, shelf, book_on_it, sliver_of_it = range(5)
    found = answer([4.0, 1.0, -2.0, 2.5, 1.0], [-1, -1, -1, shelf, shelf], [True, True, False, True, True])
    assert found.matches() == [near_book, book_on_it, far_book]
    assert sliver_of_it in found.matches(strictness=0.2)


def test_a_part_is_the_answer_only_if_it_fits_clearly_better_than_its_whole():
    assert answer([2.8, 3.0], parents=[-1, 0]).matches() == [0]
    assert answer([1.0, 3.0], parents=[-1, 0]).matches() == [1]
    assert answer([1.8, 2.4, 3.0], parents=[-1, 0, 1]).matches() == [1]
    assert answer([-0.5, 0.1], parents=[-1, 0]).matches() == [1]


@given(st.lists(st.tuples(st.floats(-5, 5, width=32), st.integers(-1, 9), st.booleans()), min_size=1, max_size=10))
def test_no_match_is_a_part_of_another(rows):
    margins, parents, named = map(list, zip(*rows, strict=True))
    parents = [parent if parent < index else -1 for index, parent in enumerate(parents)]
    found = answer(margins, parents, named).matches()
    for index in found:
        while (index := parents[index]) >= 0:
            assert index not in found


@pytest.mark.parametrize("stuff", [True, False])
def test_a_whole_fits_as_well_as_its_piece_only_if_both_are_the_same_stuff(stuff):
    piece = functional.normalize(AXES[:1] + 0.3 * AXES[1:2])
    sightings = Sightings(
        torch.arange(2), [""] * 2, torch.ones(2), torch.tensor([stuff] * 2), torch.cat([AXES[:1], piece]), []
    )
    objects = Objects.of([torch.tensor([0, 1]), torch.tensor([1])], 2, torch.arange(2), torch.tensor([-1, 0]))
    descriptors, baselines = describe(sightings, 1, 0, Progress()), Baselines(torch.zeros(2), 0.0, 0.1, AXES[:0])
    field = LanguageField("", "vocabulary", objects, ["", ""], sightings, descriptors, baselines)
    ((whole, part),) = margin(field, similarity(descriptors, 2, AXES[1:2]))
    assert part > 0
    assert (whole == part) == stuff
