import numpy as np
import pytest
from PIL import Image
from skimage import data

from perceptual_laga import InputError
from tests.scene import toy
from tests.scene.toy import CARD, CUP, LEFT_CAT, RIGHT_CAT, WALL


def test_two_identical_things_are_found_as_two_objects(scene):
    cats = scene.query("cat")
    assert sorted(cats.ids) == [LEFT_CAT, RIGHT_CAT]
    assert len(cats) == 2 * CARD
    assert all(0 < cat.score <= 1 for cat in cats.objects)


def test_something_that_fills_the_scene_is_found(scene):
    assert scene.query("brick wall").ids == (WALL,)


def test_something_absent_is_false_but_has_candidates_best_first(scene):
    absent = scene.query("fire engine")
    scores = [candidate.score for candidate in absent.candidates]
    assert not absent
    assert absent.objects == []
    assert not absent.mask(toy.FRONT).any()
    assert len(scores) == 5
    assert scores == sorted(scores, reverse=True)


def test_many_queries_give_what_each_gives_alone_whatever_their_case(scene):
    together = scene.query_many(["CAT", "A Cup of Coffee", "猫"])
    assert [set(found.ids) for found in together[:2]] == [set(scene.query(t).ids) for t in ("cat", "a cup of coffee")]
    assert together[2].candidates[0].id in (LEFT_CAT, RIGHT_CAT)


def test_a_negative_that_fits_better_takes_a_match_away(scene):
    assert scene.query("animal", strictness=0.1)
    assert LEFT_CAT not in scene.query("animal", negatives=["tabby cat"], strictness=0.1).ids


def test_strictness_only_ever_takes_gaussians_away(scene):
    found = scene.query("cup of coffee")
    sizes = [len(found.with_strictness(strictness)) for strictness in np.linspace(0, 1, 6)]
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[0] > sizes[-1]


@pytest.mark.parametrize(
    ("text", "fault"),
    [("", "empty"), (" \t", "empty"), ("cat " * 2501, "limit is 10,000"), ("caf\udce9", "UTF-8")],
    ids=range(4),
)
def test_text_that_cannot_be_a_query_is_refused(scene, text, fault):
    with pytest.raises(InputError, match=fault):
        scene.query(text)


def test_a_very_long_text_is_cut_with_a_notice(scene, caplog):
    assert scene.query("a tabby cat, " * 70).candidates[0].id in (LEFT_CAT, RIGHT_CAT)
    assert "too long" in caplog.text


def test_an_example_picture_finds_its_like(scene, tmp_path):
    Image.fromarray(data.coffee()[20:380, 120:500]).save(tmp_path / "example.png")
    assert scene.query_picture(tmp_path / "example.png").ids[0] == CUP
    with pytest.raises(InputError, match=r"absent\.png"):
        scene.query_picture(tmp_path / "absent.png")


def test_the_heat_map_is_hottest_on_the_answer(scene):
    heat, mask = scene.query("cat").heat_map(toy.FRONT), scene.select(LEFT_CAT, RIGHT_CAT).mask(toy.FRONT)
    assert heat[mask].mean() > 3 * heat[~mask].mean()


def test_every_gaussian_of_an_object_gets_its_best_class(scene):
    classes = scene.classify(["brick wall", "cat", "cup of coffee"])
    assert classes[[0, 2 * CARD - 1, 2 * CARD, 3 * CARD, -1]].tolist() == [1, 2, 1, 0, -1]


def test_a_run_without_language_says_how_to_add_it_but_still_renders():
    plain = toy.scene(language=False)
    with pytest.raises(InputError, match=r"--pipeline\.splat"):
        plain.query("cat")
    assert plain.all.mask(toy.FRONT).mean() > 0.5
