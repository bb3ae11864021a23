import json
import math
from dataclasses import replace

import numpy as np
import torch
from nerfstudio.data.scene_box import OrientedBox
from PIL import Image

from perceptual_laga import Scene
from perceptual_laga.plugin.cameras import flip_axes, to_nerfstudio
from perceptual_laga.plugin.outputs import draw
from perceptual_laga.splat.camera import Camera
from tests.commands import run
from tests.scene import toy


def test_a_window_without_pixels_and_an_empty_crop_box_still_render():
    look, camera, red = toy.scene().select(toy.CUP).look("highlight"), toy.views()[1].camera, torch.tensor([1.0, 0, 0])
    nowhere = OrientedBox(torch.eye(3), torch.zeros(3), torch.zeros(3))

    sliver = draw(look, to_nerfstudio([replace(camera, width=0)]), None, red)
    cropped = draw(look, to_nerfstudio([camera]), nowhere, red)

    assert sliver["rgb"].shape == (camera.height, 1, 3)
    assert not cropped["accumulation"].any()
    assert all(output.isfinite().all() for output in cropped.values())


def test_ns_render_draws_a_query_along_a_camera_path(laga_run, tmp_path):
    scene = Scene.load(laga_run)
    poses = [view.camera.world_to_camera for view in scene.views.values()][:2]
    frames = [{"camera_to_world": flip_axes(pose.inverse()).tolist(), "fov": 60} for pose in poses]
    path = {"render_width": 64, "render_height": 48, "seconds": 1, "camera_path": frames}
    (tmp_path / "path.json").write_text(json.dumps(path))
    options = ["--load-config", laga_run / "config.yml", "--camera-path-filename", tmp_path / "path.json"]
    options += ["--output-format", "images", "--image-format", "png", "--output-path", tmp_path / "frames"]
    options += ["--rendered-output-names", "rgb", "heat:a table: wooden"]

    run("ns-render", "camera-path", *options)

    plain, heat = np.hsplit(np.array(Image.open(tmp_path / "frames" / "00001.png")) / 255, 2)
    focal = 24 / math.tan(math.radians(30))
    camera = Camera(poses[1], focal, focal, 32, 24, 64, 48)
    expected = scene.query("a table: wooden").render(camera, "heat")
    solid = expected.alpha > 0.95
    assert np.abs(heat - expected.color)[solid].mean() < 0.01 < np.abs(heat - plain)[solid].mean()
