import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from perceptual_laga.language.descriptors import describe
from perceptual_laga.language.field import Sightings
from perceptual_laga.language.query import Answer
from perceptual_laga.progress import Progress

AXES = torch.eye(64)


def views_of(*axes):
    noise = 0.02 * torch.randn(len(axes), 64, generator=torch.Generator().manual_seed(0))
    embeddings, count = functional.normalize(AXES[list(axes)] + noise), len(axes)
    return Sightings(torch.zeros(count).long(), [""] * count, torch.ones(count), embeddings, [])


def answer(margins, parents=None, named=None):
    flags = torch.tensor(named or [False] * len(margins))
    return Answer(torch.tensor(margins), flags, parents or [-1] * len(margins))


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


def test_a_plain_name_finds_all_of_its_kind():
    assert answer([1.0, 3.0, 1.0, -1.0], named=[True, True, False, True]).matches() == [1, 0]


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
