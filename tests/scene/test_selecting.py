from unittest.mock import Mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from perceptual_laga import InputError, Scene, compute
from perceptual_laga.language.field import Objects, Sightings
from perceptual_laga.language.models import load_encoder
from perceptual_laga.language.naming import name_objects
from perceptual_laga.language.settings import LanguageSettings
from perceptual_laga.progress import Progress
from perceptual_laga.scene import Box
from tests.scene import toy
from tests.scene.toy import CARD, CUP, CUP_BOTTOM, CUP_CORNER, CUP_TOP, LEFT_CAT, RIGHT_CAT, WALL

some_ids = st.lists(st.integers(0, len(toy.NAMES) - 1), max_size=4)


def test_the_inventory_describes_each_object_in_the_captures_coordinates(scene):
    cup, top = scene.objects[CUP], scene.objects[CUP_TOP]
    width = toy.SIDE * (1 - 1 / toy.GRID) / toy.FRAME.scale

    assert (cup.name, cup.level, cup.parent, cup.num_gaussians) == ("coffee cup", "whole", None, CARD)
    assert (top.level, top.parent, top.num_gaussians, top.photo) == ("part", CUP, CARD // 2, toy.FRONT)
    assert np.allclose(cup.centre, toy.in_capture(*toy.CENTRES[CUP]), atol=0.01)
    assert np.allclose(top.box.size, [width, width * 11 / 23, 0], atol=1e-3)
    assert abs(top.box.axes[1] @ scene.up) == pytest.approx(1, abs=1e-3)
    assert np.linalg.det(top.box.axes) == pytest.approx(1)
    assert cup.crop.size == (64, 64)


def test_a_stray_gaussian_does_not_stretch_a_box(scene):
    stray = scene.in_box(Box(toy.in_capture(1.17, -1.17, 0.0), np.full(3, 0.1)))
    assert len(stray) == 1
    assert (scene.select(CUP_TOP) | stray).box.size[0] < 1.2 * scene.objects[CUP_TOP].box.size[0]


def test_steps_go_up_to_the_whole_and_down_to_the_parts(scene):
    assert scene.select(CUP, WALL).parts().ids == (CUP_TOP, CUP_BOTTOM, WALL)
    assert scene.select(CUP_CORNER).whole().ids == (CUP_TOP,)
    assert scene.select(CUP_TOP, CUP_BOTTOM).whole().whole().ids == (CUP,)


@given(some_ids, some_ids)
def test_selections_combine_as_sets_of_gaussians(scene, first, second):
    a, b = scene.select(*first), scene.select(*second)
    assert torch.equal((a | b).chosen, scene.select(*first, *second).chosen)
    assert len(a & b) == len(a) + len(b) - len(a | b)
    assert torch.equal(((a - b) | (a & b)).chosen, a.chosen)
    assert not (a - b) & b
    assert all(not scene.select(id) - (a - b) for id in (a - b).ids)


def test_a_combination_lists_the_objects_that_it_leaves_whole(scene):
    assert (scene.all - scene.select(CUP_CORNER)).ids == (LEFT_CAT, RIGHT_CAT, WALL)
    assert (scene.select(CUP) & scene.select(CUP_TOP, WALL)).ids == (CUP_TOP,)


@pytest.mark.parametrize("photo", [toy.FRONT, toy.DISTORTED])
def test_a_pixel_selects_the_object_whose_mask_it_lies_in_at_each_level(scene, photo):
    def pixel_in(id):
        return np.argwhere(scene.select(id).mask(photo)).mean(axis=0)[::-1]

    at_levels = [scene.at_pixel(photo, *pixel_in(CUP_CORNER), level).ids for level in ("whole", "part", "subpart")]
    assert at_levels == [(CUP,), (CUP_TOP,), (CUP_CORNER,)]
    assert scene.at_pixel(photo, *pixel_in(RIGHT_CAT), "subpart").ids == (RIGHT_CAT,)


def test_a_pixel_sees_past_what_is_removed_and_finds_nothing_on_what_is_no_object(scene):
    assert (scene.all - scene.select(CUP)).at_pixel(toy.FRONT, 80, 55).ids == (WALL,)
    assert not scene.at_pixel(toy.FRONT, 80, 90)


@pytest.mark.parametrize(("opacity", "expected"), [(0.2, (CUP,)), (0.8, ())])
def test_a_pixel_selects_through_what_is_no_object_only_if_that_is_faint(opacity, expected):
    veiled = toy.gaussians().map(torch.clone)  # The floor's last Gaussian moves in front of the cup.
    veiled.means[-1], veiled.scales[-1] = torch.tensor([0.0, -0.5, 0.3]), -2.0
    veiled.opacities[-1] = torch.tensor(opacity).logit()
    assert Scene(veiled, toy.views(), toy.FRAME, toy.field()).at_pixel(toy.FRONT, 80, 60).ids == expected


def test_a_device_that_cannot_render_says_so_for_a_pixel_as_for_a_picture(scene, monkeypatch):
    monkeypatch.setattr(compute, "require", Mock(side_effect=InputError("no compiler")))
    for attempt in (lambda: scene.render(toy.FRONT), lambda: scene.at_pixel(toy.FRONT, 80, 60)):
        with pytest.raises(InputError, match="no compiler"):
            attempt()


def test_a_point_selects_the_nearest_object(scene):
    assert scene.at_point(toy.in_capture(0.6, -0.1, 0.3)).ids == (RIGHT_CAT,)
    assert scene.at_point(toy.in_capture(0.1, -0.1, 0.1), "part").ids == (CUP_BOTTOM,)


def test_a_box_selects_what_lies_inside(scene):
    box = scene.objects[CUP_TOP].box
    inside = scene.in_box(Box(box.centre, box.size + 0.01, box.axes))
    assert (len(inside), inside.ids) == (CARD // 2, (CUP_TOP, CUP_CORNER))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda scene: scene.select(7), "no object 7"),
        (lambda scene: scene.select(-1), "no object -1"),
        (lambda scene: scene.at_pixel(toy.FRONT, 160, 0), "160x120"),
        (lambda scene: scene.at_pixel(toy.FRONT, 0, 0, "top"), "whole, part, subpart"),
        (lambda scene: scene.at_point([0, np.nan, 0]), "three finite numbers"),
        (lambda scene: scene.all.mask("a.1"), "similar names are a.1.jpg"),
        (lambda scene: scene.all.render(toy.FRONT, "glow"), "highlight, heat"),
        (lambda scene: scene.all | toy.scene().all, "different scenes"),
        (lambda scene: scene.select().box, "empty"),
        (lambda scene: scene.all.with_strictness(0.5), "result of a query"),
        (lambda scene: scene.camera(np.eye(3)), "4x4"),
        (lambda scene: scene.camera(2 * np.eye(4)), "rotation"),
        (lambda scene: scene.look_at([1, 2, 3], [1, 2, 3]), "its own position"),
    ],
)
def test_mistakes_are_refused_with_the_remedy(scene, mistake, message):
    with pytest.raises(InputError, match=message):
        mistake(scene)


def test_a_scene_in_which_no_object_was_found_selects_nothing_but_still_renders():
    none, vectors = torch.zeros(0, dtype=torch.long), toy.field().descriptors.vectors[:0]
    objects = Objects.of([], len(toy.gaussians()), none, none)
    sightings = Sightings(none, [], none.float(), none.bool(), vectors, [])
    field = name_objects(objects, sightings, load_encoder(toy.ENCODER, "cpu"), LanguageSettings(), 0, Progress())
    bare = Scene(toy.gaussians(), toy.views(), toy.FRAME, field)

    assert not any([bare.query("cat"), bare.at_pixel(toy.FRONT, 80, 60), bare.at_point([0, 0, 0]), bare.objects])
    assert (bare.all.object_ids() == -1).all()
    assert bare.all.render(bare.all.viewpoint(), "objects").alpha.any()
