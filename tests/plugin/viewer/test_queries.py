import json
import math

import numpy as np
from PIL import Image

from perceptual_laga import Scene
from perceptual_laga.plugin.cameras import flip_axes
from perceptual_laga.splat.camera import Camera
from tests.commands import run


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
