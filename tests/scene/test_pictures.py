import math
from dataclasses import replace

import av
import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from perceptual_laga.scene import framing
from tests.scene import toy
from tests.scene.toy import CUP, LEFT_CAT, RIGHT_CAT, WALL


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


def test_a_mask_lies_where_opencv_puts_the_object_in_the_distorted_file(scene):
    view = scene.views[toy.DISTORTED]
    lens, pose = view.lens, view.camera.world_to_camera.double().numpy()
    corners = np.array(toy.CENTRES[RIGHT_CAT]) + 0.515 * toy.SIDE * np.array(
        [[1, 0, 1], [1, 0, -1], [-1, 0, -1], [-1, 0, 1]]
    )
    intrinsics = np.array([[lens.fx, 0, lens.cx - 0.5], [0, lens.fy, lens.cy - 0.5], [0, 0, 1]])
    rotation, distortion = cv2.Rodrigues(pose[:3, :3])[0], np.array([*lens.radial, 0, 0])
    outline = cv2.projectPoints(corners, rotation, pose[:3, 3], intrinsics, distortion)[0]
    expected = cv2.fillPoly(np.zeros((lens.height, lens.width), np.uint8), [outline.round().astype(np.int32)], 1) > 0

    mask = scene.select(RIGHT_CAT).mask(toy.DISTORTED)

    assert mask.dtype == bool
    assert iou(mask, expected) > 0.9
    assert np.allclose(np.argwhere(mask).mean(axis=0), np.argwhere(expected).mean(axis=0), atol=1)


def test_a_mask_leaves_out_what_is_hidden_unless_the_selection_is_isolated(scene):
    wall, cup = scene.select(WALL), scene.select(CUP).mask(toy.FRONT)
    assert not wall.mask(toy.FRONT)[cup].any()
    assert wall.mask(toy.FRONT, isolated=True)[cup].mean() > 0.9


def test_every_photo_gets_a_mask_of_its_size_under_a_name_of_its_own(scene, tmp_path):
    cup = scene.select(CUP)
    cup.save_masks(tmp_path)
    for name, view in scene.views.items():
        mask = np.array(Image.open(tmp_path / f"{name}.png"))
        assert mask.shape == (view.lens.height, view.lens.width)
        assert np.array_equal(mask, 255 * cup.mask(name))


def test_a_new_camera_gives_colour_mask_and_depth_in_the_captures_units(scene):
    camera = scene.look_at(toy.in_capture(0.0, -2.4, 0.3), toy.in_capture(0.0, 0.0, 0.3), 160, 120, fov=43.6028)

    picture, mask = scene.render(camera), scene.select(CUP).mask(camera)

    assert np.allclose(picture.color, scene.render(toy.FRONT).color, atol=0.1)
    assert iou(mask, scene.select(CUP).mask(toy.FRONT)) > 0.98
    assert np.median(picture.depth[mask]) == pytest.approx(2.4 / toy.FRAME.scale, rel=0.01)


@pytest.mark.parametrize("style", ["highlight", "heat", "isolate", "hide", "objects"])
@pytest.mark.parametrize(
    ("target", "size"), [((0.0, 0.0, 0.3), (1, 1)), ((0.0, -9.0, 0.3), (8, 6)), ((0, -2.4, 9), (3, 9))]
)
def test_every_style_renders_in_a_tiny_window_and_facing_away(scene, style, target, size):
    camera = scene.look_at(toy.in_capture(0.0, -2.4, 0.3), toy.in_capture(*target), *size)
    for selection in (scene.select(CUP), scene.select()):
        picture = selection.render(camera, style)
        assert picture.color.shape == (*size[::-1], 3)
        assert all(np.isfinite(plane).all() for plane in vars(picture).values())


def test_each_style_shows_what_its_name_says(scene):
    cup, plain = scene.select(CUP), scene.render(toy.FRONT)
    on_cup, on_cat, on_other_cat = (60, 80), (60, 40), (60, 120)
    highlight, isolate, hide = (cup.render(toy.FRONT, style) for style in ("highlight", "isolate", "hide"))
    colours = scene.all.render(toy.FRONT, "objects").color

    assert np.allclose(highlight.color[on_cup], plain.color[on_cup], atol=0.01)
    assert highlight.color[on_cat].mean() < 0.5 * plain.color[on_cat].mean()
    assert isolate.alpha[on_cup] > 0.99
    assert isolate.alpha[on_cat] == 0
    assert hide.depth[on_cup] == pytest.approx(3.0 / toy.FRAME.scale, rel=0.01)
    assert np.abs(colours[on_cat] - colours[on_other_cat]).max() > 0.2


def test_an_orbit_keeps_the_selection_whole_and_stays_on_the_side_that_the_photos_saw(scene):
    cat = scene.select(LEFT_CAT)
    cameras = cat.orbit(8)
    for camera in cameras:
        mask = cat.mask(camera, isolated=True)
        assert mask[1:-1, 1:-1].sum() == mask.sum() > 0.05 * mask.size
        assert camera.position[1] < 0
    assert np.ptp([camera.position[0] for camera in cameras]) > 0.5


def test_an_orbit_goes_all_the_way_round_if_the_photos_do():
    centre, up = torch.zeros(3), torch.tensor([0.0, 0.0, 1.0])
    positions = [torch.tensor([math.cos(turn), math.sin(turn), 1.0]) for turn in np.arange(6)]
    poses = [framing.aimed(position, centre, up).inverse() for position in positions]
    cameras = [replace(toy.views()[0].camera, world_to_camera=pose) for pose in poses]

    orbit = torch.stack([camera.position for camera in framing.Framing(centre, 9.0, cameras[0], cameras).orbit(4)])

    assert torch.allclose(orbit, torch.tensor([[1.0, 0, 1], [0, 1, 1], [-1, 0, 1], [0, -1, 1]]), atol=0.1)


def test_an_orbit_is_saved_as_a_video_that_moves(scene, tmp_path):
    scene.select(CUP).save_orbit(tmp_path / "cup.mp4", "isolate", seconds=0.2)
    with av.open(tmp_path / "cup.mp4") as video:
        frames = [frame.to_ndarray(format="rgb24").astype(int) for frame in video.decode(video=0)]
    assert len(frames) == 6
    assert np.abs(frames[1] - frames[0]).mean() > 1


def test_a_thing_too_large_for_its_photo_is_framed_whole(scene):
    wall = scene.select(toy.WALL)
    assert wall.mask(toy.FRONT)[0].any()
    mask = wall.mask(wall.viewpoint())
    assert mask.any() and not mask[[0, -1]].any()
