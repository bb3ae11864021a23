import json

import cv2
import numpy as np
import open3d as o3d
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from PIL import Image

from perceptual_laga.demo import write_capture
from perceptual_laga.demo.capture import outlines

SIZE = {"photos": 9, "width": 160, "height": 120}


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    write_capture(folder, **SIZE)
    return folder


def parsed(capture, split):
    config = NerfstudioDataParserConfig(data=capture, load_3D_points=True)
    return config.setup().get_dataparser_outputs(split)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def filled(polygons, shape):
    mask = np.zeros(shape, np.uint8)
    for polygon in polygons:
        cv2.fillPoly(mask, [np.array(polygon, np.int32)], 1)
    return mask > 0


def test_nerfstudio_holds_out_every_eighth_photo(capture):
    assert [path.name for path in parsed(capture, "val").image_filenames] == ["frame_00001.jpg", "frame_00009.jpg"]
    assert len(parsed(capture, "train").image_filenames) == 7


def test_seed_points_land_on_their_own_colour_through_nerfstudios_cameras(capture):
    outputs = parsed(capture, "train")
    points, colors = outputs.metadata["points3D_xyz"].numpy(), outputs.metadata["points3D_rgb"].numpy()
    for camera, path in zip(outputs.cameras, outputs.image_filenames, strict=True):
        pose = camera.camera_to_worlds.numpy()
        local = (points - pose[:, 3]) @ pose[:, :3] * (1, -1, -1)
        x, y, _ = (local @ camera.get_intrinsics_matrices().numpy().T / local[:, 2:]).T
        seen = (local[:, 2] > 0) & (x >= 0) & (x < 160) & (y >= 0) & (y < 120)
        photo, where = np.asarray(Image.open(path), float), (y[seen].astype(int), x[seen].astype(int))
        aligned, *shifted = (
            np.median(np.abs(np.roll(photo, shift, (0, 1))[where] - colors[seen]).mean(1))
            for shift in [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)]
        )
        assert aligned < min(shifted)


def test_the_table_is_the_plane_z_0_and_the_cameras_are_above_it(capture):
    points = np.asarray(o3d.io.read_point_cloud(str(capture / "sparse_pc.ply")).points)
    heights = [
        frame["transform_matrix"][2][3] for frame in json.loads((capture / "transforms.json").read_text())["frames"]
    ]
    assert len(points) > 5000 and np.isfinite(points).all()
    assert (np.abs(points[:, 2]) < 0.005).mean() > 0.3
    assert min(heights) > 0.2 and np.ptp(heights) > 0.15


def test_labels_are_on_four_training_photos_and_cover_what_they_name(capture):
    training = {path.name for path in parsed(capture, "train").image_filenames}
    frames = [json.loads(path.read_text()) for path in (capture / "label").iterdir()]
    assert len({frame["info"]["name"] for frame in frames} & training) == 4
    pixels = {"apple": [], "banana": []}
    for frame in frames:
        photo = np.asarray(Image.open(capture / "images" / frame["info"]["name"]))
        for label, found in pixels.items():
            found.append(
                photo[filled([o["segmentation"] for o in frame["objects"] if o["category"] == label], (120, 160))]
            )
    (red, green, _), (yellow_red, yellow_green, blue) = (np.median(np.concatenate(p), 0) for p in pixels.values())
    assert red > 3 * green
    assert min(yellow_red, yellow_green) > 2 * blue


def test_a_seed_fixes_every_byte_and_another_seed_gives_another_scene(tmp_path):
    for name, seed in [("first", 1), ("again", 1), ("other", 2)]:
        write_capture(tmp_path / name, photos=2, width=24, height=33, seed=seed)
    first, other = contents(tmp_path / "first"), contents(tmp_path / "other")
    assert first == contents(tmp_path / "again")
    assert all(first[path] != other[path] for path in first)


@given(arrays(bool, (12, 14)).filter(np.any))
def test_outlines_fill_back_to_their_mask_holes_and_all(mask):
    assert (filled(outlines(mask), mask.shape) == mask).all()
