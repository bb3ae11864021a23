from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from perceptual_laga import Scene
from perceptual_laga.errors import InputError
from perceptual_laga.evaluation.analysis import ViewDependence, analyze
from perceptual_laga.language.field import Objects
from tests.evaluation.cards import card_scene


def scene_with(degrees, owners, levels=None):
    """Embeddings on a circle."""
    angles = torch.tensor(degrees).float().deg2rad()
    return card_scene(owners=owners, embeddings=torch.stack([angles.cos(), angles.sin()], dim=1), levels=levels)


def test_objects_that_look_the_same_from_all_sides_show_no_view_dependence():
    measured = ViewDependence.of(scene_with([0, 2, 90, 92, 180], [0, 0, 1, 1, 2]).field)
    assert (measured.overlap, measured.incomplete) == (0, 0)


def test_a_view_that_resembles_another_object_fails_to_retrieve_its_own():
    measured = ViewDependence.of(scene_with([0, 2, 80, 90, 92, 180], [0, 0, 0, 1, 1, 2]).field)
    assert measured.recalls.tolist() == [1, 1, 0, 1, 1]
    assert measured.incomplete == 0.2


def test_an_object_is_not_compared_with_those_of_another_level():
    degrees, owners = [0, 20, 90, 10], [0, 0, 1, 2]
    assert ViewDependence.of(scene_with(degrees, owners).field).incomplete == 1
    assert ViewDependence.of(scene_with(degrees, owners, levels=[0, 0, 1]).field).incomplete == 0


@given(st.lists(st.floats(0, 360), min_size=6, max_size=6))
def test_the_distributions_sum_to_one_and_centre_on_the_mean_cosines(degrees):
    measured = ViewDependence.of(scene_with(degrees, [0, 0, 1, 1, 2, 2]).field)
    cosines = np.cos(np.radians(np.subtract.outer(degrees, degrees)))
    same = np.kron(np.eye(3), np.ones((2, 2))) > 0
    centres = np.linspace(-0.995, 0.995, 200)
    assert (measured.within.sum(), measured.across.sum()) == pytest.approx((1, 1))
    assert measured.within @ centres == pytest.approx(cosines[same & ~np.eye(6, dtype=bool)].mean(), abs=0.006)
    assert measured.across @ centres == pytest.approx(cosines[~same].mean(), abs=0.006)


def test_analysis_draws_both_plots_and_the_crops_of_the_richest_or_the_chosen_object(tmp_path):
    scene = scene_with([0, 2, 80, 90, 92, 180], [0, 0, 1, 1, 1, 2])
    files = analyze(scene, tmp_path).files
    assert [path.name for path in files] == ["similarity.png", "retrieval.png", "object_1.png"]
    assert all(np.asarray(Image.open(path)).std() > 10 for path in files)
    for path, crops in [(files[2], 3), (analyze(scene, tmp_path, [2]).files[2], 1)]:
        pixels = np.asarray(Image.open(path))
        assert ((pixels[..., 0] > 240) & (pixels[..., 1] < 10)).sum() == crops * 150**2


@pytest.mark.parametrize(("ids", "message"), [([], "too few objects and views"), ([7], "no object 7")])
def test_analysis_refuses_single_views_and_unknown_objects_before_it_writes(tmp_path, ids, message):
    with pytest.raises(InputError, match=message):
        analyze(card_scene(), tmp_path, ids)
    assert not any(tmp_path.iterdir())


def test_analysis_refuses_a_scene_without_objects(tmp_path):
    scene = card_scene()
    none = torch.empty(0, dtype=torch.long)
    objects, sightings = Objects.of([], len(scene.gaussians), none, none), replace(scene.field.sightings, owners=none)
    empty = Scene(scene.gaussians, [], scene.frame, replace(scene.field, objects=objects, sightings=sightings))
    with pytest.raises(InputError, match="too few objects"):
        analyze(empty, tmp_path)
