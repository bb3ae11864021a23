from dataclasses import replace

import gsply
import numpy as np
import pytest
import torch

from perceptual_laga import InputError, Scene
from perceptual_laga.scene import framing
from perceptual_laga.splat.ply import read_ply
from perceptual_laga.splat.view import Frame
from tests.scene import toy
from tests.scene.toy import CARD, CUP, CUP_BOTTOM, CUP_CORNER, CUP_TOP, LEFT_CAT


def test_the_scene_without_a_thing_renders_the_same_from_its_ply_at_the_same_pose(scene, tmp_path):
    cup = scene.select(CUP)
    (scene.all - cup).export(tmp_path / "without.ply")
    reopened = Scene(read_ply(tmp_path / "without.ply").gaussians, [], Frame.identity())
    points = toy.in_capture(0.93, -2.2, 0.71), toy.in_capture(0.0, 0.0, 0.3), scene.up
    pose = framing.aimed(*map(torch.from_numpy, points)).numpy()

    ours, theirs = cup.render(scene.camera(pose, 80, 60), "hide"), reopened.render(reopened.camera(pose, 80, 60))

    assert ours.alpha.mean() > 0.5
    assert np.abs(ours.color - theirs.color).mean() < 1e-3
    assert np.abs(ours.depth - theirs.depth).mean() < 1e-2


@pytest.mark.parametrize(("name", "read"), [("cup.ply", gsply.plyread), ("cup.SPZ", gsply.read_spz)])
def test_another_library_finds_a_selection_where_the_capture_has_it(scene, tmp_path, name, read):
    scene.select(CUP).export(tmp_path / name)
    means = read(tmp_path / name).means
    assert len(means) == CARD
    assert np.allclose(means.mean(axis=0), toy.in_capture(*toy.CENTRES[CUP]), atol=1e-3)


def test_a_far_offset_is_recorded_as_an_origin_that_all_exports_share(tmp_path):
    far = toy.scene(frame=replace(toy.FRAME, origin=toy.FRAME.origin + 5e6))
    for id in (CUP, LEFT_CAT):
        far.select(id).export(tmp_path / f"{id}.ply")
    cup, cat = read_ply(tmp_path / f"{CUP}.ply"), read_ply(tmp_path / f"{LEFT_CAT}.ply")

    assert cup.origin == cat.origin
    centre = cup.gaussians.means.double().mean(dim=0).numpy() + cup.origin
    assert np.allclose(centre - 5e6, toy.in_capture(*toy.CENTRES[CUP]), atol=1e-4)
    with pytest.raises(InputError, match=r"Export a \.ply"):
        far.all.export(tmp_path / "far.spz")


def test_object_ids_follow_the_exported_rows(scene):
    ids = (scene.all - scene.select(LEFT_CAT)).object_ids()
    assert len(ids) == len(scene.gaussians) - CARD
    assert ids[[0, CARD - 1, -1]].tolist() == [[CUP, CUP_TOP, CUP_CORNER], [CUP, CUP_BOTTOM, -1], [-1, -1, -1]]


@pytest.mark.parametrize(("ids", "name", "message"), [((), "a.ply", "empty"), ((CUP,), "splat.pt", ".ply or .spz")])
def test_a_refused_export_writes_nothing(scene, tmp_path, ids, name, message):
    with pytest.raises(InputError, match=message):
        scene.select(*ids).export(tmp_path / name)
    assert not any(tmp_path.iterdir())
