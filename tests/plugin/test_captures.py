import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from nerfstudio.data.dataparsers.blender_dataparser import BlenderDataParserConfig
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from PIL import Image

from perceptual_laga.errors import InputError
from perceptual_laga.plugin.captures.auto import AutoDataParserConfig
from perceptual_laga.plugin.data import CaptureDatamanagerConfig, read_capture
from tests.plugin.captures import as_blender, as_colmap, edited, moved, seeds, without_split, write_seeds


def read(folder, parser=None):
    return CaptureDatamanagerConfig(data=folder, dataparser=parser or AutoDataParserConfig()).read()


def held_out(capture):
    return [index for index, view in enumerate(capture.photos.views) if view.held_out]


def assert_same_scene(capture, expected, points=True):
    """The same pixels, which see the same places in the capture's own coordinates."""
    assert len(capture.photos) == len(expected.photos)
    places = expected.frame.to_capture(expected.points[::200])
    for index, (view, wanted) in enumerate(zip(capture.photos.views, expected.photos.views, strict=True)):
        seen, _ = view.camera.project(capture.frame.to_training(places))
        assert (seen - wanted.camera.project(expected.frame.to_training(places))[0]).abs().median() < 1e-3
        assert torch.equal(capture.photos.load(index).rgb, expected.photos.load(index).rgb)
    if points:
        assert torch.allclose(capture.frame.to_capture(capture.points[::200]), places, atol=1e-4)
        assert torch.equal(capture.colors, expected.colors)


@pytest.fixture(scope="module")
def tiny(tiny_capture):
    return read_capture(tiny_capture, 1000)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "my café"


def test_the_training_frame_is_nerfstudios_and_leads_back_to_the_capture(tiny, tiny_capture):
    stock = NerfstudioDataParserConfig(data=tiny_capture).setup().get_dataparser_outputs("train")
    ours = CaptureDatamanagerConfig(data=tiny_capture).setup().train_dataparser_outputs
    assert ours.image_filenames == stock.image_filenames
    assert torch.allclose(ours.cameras.camera_to_worlds, stock.cameras.camera_to_worlds, atol=1e-3)
    assert torch.allclose(ours.dataparser_transform.float(), stock.dataparser_transform, atol=1e-3)
    assert np.allclose(tiny.frame.to_capture(tiny.points), seeds(tiny_capture)[0], atol=1e-5)


@pytest.mark.parametrize(("model", "suffix"), [("sparse/0", ".bin"), ("colmap/sparse/0", ".txt"), ("sparse", ".txt")])
def test_colmap_is_recognised_and_nothing_is_written(tiny, tiny_capture, folder, model, suffix):
    as_colmap(tiny_capture, folder, model, suffix, rename=lambda name: f"my {name}")
    (folder / "images/.DS_Store").write_bytes(b"\0")
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    capture = read(folder)
    assert_same_scene(capture, tiny)
    assert held_out(capture) == [0] and capture.photos.views[0].name == "my frame_00001.jpg"
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before


def test_a_blender_scene_is_recognised(tiny, tiny_capture, folder):
    capture = read(as_blender(tiny_capture, folder))
    assert_same_scene(capture, tiny, points=False)
    assert [view.name for view in capture.photos.held_out().views] == ["test/r_0.png"] and len(capture.points) == 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_transforms_file_saved_on_windows_reads_the_same(tiny, tiny_capture, folder, encoding):
    path = shutil.copytree(tiny_capture, folder) / "transforms.json"
    path.write_text(path.read_text().replace("images/", "images\\\\"), encoding, newline="\r\n")
    assert_same_scene(read(path), tiny)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_colmap_text_saved_on_windows_reads_the_same(tiny, tiny_capture, folder, encoding):
    for path in as_colmap(tiny_capture, folder, suffix=".txt").rglob("*.txt"):
        path.write_text(path.read_text() + "\n", encoding, newline="\r\n")
    assert_same_scene(read(folder), tiny)


@pytest.mark.parametrize("in_colmap", [False, True])
@pytest.mark.parametrize(("scale", "offset"), [(1, 5e6), (100, 0)])
def test_offset_and_scale_do_not_reach_the_training_frame(tiny, tiny_capture, folder, scale, offset, in_colmap):
    far = moved(tiny_capture, folder, scale, offset)
    capture = read(as_colmap(far, folder / "model") if in_colmap else far)
    assert torch.allclose(capture.points, tiny.points, atol=1e-5)
    for view, wanted in zip(capture.photos.views, tiny.photos.views, strict=True):
        assert torch.allclose(view.camera.world_to_camera, wanted.camera.world_to_camera, atol=1e-5)
    assert np.allclose(capture.frame.to_capture(capture.points), seeds(far)[0], rtol=0, atol=1e-5 * scale)


def test_each_photo_keeps_its_own_size_lens_and_mask(tiny_capture, folder):
    sizes = [(64, 48), (48, 64), (101, 75), (4096, 3072)]
    with edited(tiny_capture, folder) as meta:
        for frame, (width, height) in zip(meta["frames"], sizes, strict=False):
            Image.new("RGB", (width, height)).save(folder / frame["file_path"])
            frame |= {"w": width, "h": height, "cx": width / 2, "cy": height / 2, "fl_x": width, "fl_y": width}
        Image.new("L", sizes[2]).save(folder / "mask.png")
        meta["frames"][2] |= {"mask_path": "mask.png", "camera_model": "OPENCV_FISHEYE", "k4": 0.01}
    photos = read_capture(folder, 80).photos
    assert [photos.load(i).rgb.shape[1:] for i in range(4)] == [(48, 64), (64, 48), (59, 80), (60, 80)]
    assert [photos.load(i).keep is not None for i in range(4)] == [view.lens.fisheye for view in photos.views[:4]]
    assert photos.views[2].lens.radial == (0, 0, 0, 0.01)


@pytest.mark.parametrize("fisheye", [True, False])
def test_instant_ngps_flag_chooses_the_fisheye_model(tiny_capture, folder, fisheye):
    with edited(tiny_capture, folder) as meta:
        meta.pop("camera_model", None)
        meta["is_fisheye"] = fisheye
    assert {view.lens.fisheye for view in read_capture(folder, 80).photos.views} == {fisheye}


@pytest.mark.parametrize(
    ("split", "interval", "count", "expected"),
    [
        ({}, None, 8, [0]),
        ({}, 3, 8, [0, 3, 6]),
        ({"test": [2]}, 0, 8, []),
        ({"test": [2, 5]}, None, 8, [2, 5]),
        ({"train": range(6)}, None, 8, [6, 7]),
        ({"train": range(6), "val": [6], "test": [7]}, None, 7, [6]),
        ({"train": range(8), "test": [1]}, None, 8, []),
    ],
)
def test_the_option_or_else_the_capture_chooses_what_is_held_out(
    tiny_capture, folder, split, interval, count, expected
):
    with edited(tiny_capture, folder) as meta:
        without_split(meta)
        meta |= {f"{name}_filenames": [meta["frames"][i]["file_path"] for i in ids] for name, ids in split.items()}
    capture = read(folder, AutoDataParserConfig(eval_interval=interval))
    assert (len(capture.photos), held_out(capture)) == (count, expected)


@pytest.mark.parametrize("count", [1, 3])
def test_a_few_photos_from_one_spot_are_all_trained_on_in_a_finite_frame(tiny_capture, folder, count):
    with edited(tiny_capture, folder) as meta:
        without_split(meta)
        pose = meta["frames"][0]["transform_matrix"]
        meta["frames"] = [frame | {"transform_matrix": pose} for frame in meta["frames"][:count]]
    capture = read(folder)
    assert held_out(capture) == [] and capture.points.norm(dim=1).median() == pytest.approx(50)


@pytest.mark.parametrize("points", [[], [[0, 0, 1], [np.nan, 0, 0], [1e300, 0, 0], [0, 0, 1]]])
def test_any_number_of_finite_seed_points_is_read(tiny_capture, folder, points):
    with edited(tiny_capture, folder) as meta:
        write_seeds(folder / meta["ply_file_path"], np.array(points, float), np.full((len(points), 3), 7))
    capture = read(folder)
    assert capture.points.shape == capture.colors.shape == (2 if points else 0, 3)


@pytest.mark.parametrize("parser", [None, NerfstudioDataParserConfig(load_3D_points=True)])
def test_an_old_ns_process_data_folder_gives_its_colmap_points_unasked(tiny, tiny_capture, folder, parser):
    applied = np.array([[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0], [0, 0, 0, 1]])
    with edited(tiny_capture, folder) as meta:
        del meta["ply_file_path"]
        for frame in meta["frames"]:
            frame["transform_matrix"] = (applied @ frame["transform_matrix"]).tolist()
    shutil.move(as_colmap(tiny_capture, folder / "old", "colmap/sparse/0") / "colmap", folder)
    capture = read(folder, parser)
    assert np.allclose(capture.frame.to_capture(capture.points), seeds(tiny_capture)[0] @ applied[:3, :3].T, atol=1e-4)
    seen, wanted = (each.photos.views[0].camera.project(each.points)[0] for each in (capture, tiny))
    assert (seen - wanted).abs().median() < 1e-3
    assert json.loads((folder / "transforms.json").read_text()) == meta


def test_a_named_dataparser_wins_with_its_own_options(tiny, tiny_capture, folder):
    as_colmap(tiny_capture, folder, "elsewhere")
    (folder / "transforms.json").write_text("not this one")
    capture = read(folder, ColmapDataParserConfig(colmap_path=Path("elsewhere"), eval_interval=4, scale_factor=0.5))
    assert_same_scene(capture, tiny)
    assert len(held_out(capture)) == 2 and capture.frame.scale == pytest.approx(tiny.frame.scale / 2, rel=0.3)
    assert_same_scene(read(as_blender(tiny_capture, folder / "b"), BlenderDataParserConfig()), tiny, points=False)


def test_a_downscale_factor_needs_no_folder_of_small_photos(tiny_capture):
    assert read(tiny_capture, AutoDataParserConfig(downscale_factor=4)).photos.load(0).rgb.shape == (3, 18, 24)


def test_what_a_named_dataparser_cannot_do_is_refused(tiny_capture, folder):
    with pytest.raises(InputError, match="too far from zero"):
        read(moved(tiny_capture, folder, 1, 5e6), NerfstudioDataParserConfig())
    with pytest.raises(InputError, match="images_2, which does not exist"):
        read(tiny_capture, ColmapDataParserConfig(downscale_factor=2))
    with pytest.raises(InputError, match="ColmapDataParserConfig cannot read"):
        read(tiny_capture, ColmapDataParserConfig())


def test_photos_without_poses_are_refused_with_the_command_that_poses_them(tiny_capture, folder):
    shutil.copytree(tiny_capture / "images", folder / "images")
    with pytest.raises(InputError, match=r"ns-process-data images --data '.*my café/images' --output-dir"):
        read(folder)


def test_every_bad_pose_and_photo_is_named_at_once(tiny_capture, folder):
    with edited(tiny_capture, folder) as meta:
        meta["frames"][1]["transform_matrix"][0][3] = np.nan
        meta["frames"][2]["transform_matrix"] = np.zeros((4, 4)).tolist()
        meta["frames"][3]["transform_matrix"] = np.diag([1, 1, -1, 1]).tolist()
        meta["frames"][5]["transform_matrix"][0][3] = 1e308
        (folder / meta["frames"][4]["file_path"]).unlink()
    with pytest.raises(InputError) as refusal:
        read(folder)
    assert [frame["file_path"] in str(refusal.value) for frame in meta["frames"]] == [0, 1, 1, 1, 1, 1, 0, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"camera_model": "EQUIRECTANGULAR"}, "EQUIRECTANGULAR.*--camera-type equirectangular"),
        ({"frames": [{"file_path": "a.jpg"}]}, "transforms.json lacks 'transform_matrix'"),
        ({"frames": [], "train_filenames": [], "val_filenames": [], "test_filenames": []}, "no posed photo"),
        ({"fl_x": 1e300}, "that no lens has"),
        ({"fl_x": "wide"}, "transforms.json is damaged"),
        ({"ply_file_path": "gone.ply"}, "gone.ply cannot be read"),
        ({"ply_file_path": "transforms.json"}, "transforms.json is damaged"),
        ({"test_filenames": ["gone.jpg"]}, "(?s)no pose.*gone.jpg"),
    ],
)
def test_a_bad_transforms_file_is_refused(tiny_capture, folder, change, message):
    with edited(tiny_capture, folder) as meta:
        meta |= change
    with pytest.raises(InputError, match=message):
        read(folder)


@pytest.mark.parametrize("name", ["cameras.bin", "images.bin", "points3D.bin"])
def test_a_truncated_colmap_file_is_refused(tiny_capture, folder, name):
    path = as_colmap(tiny_capture, folder) / "sparse/0" / name
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match=f"{name} is damaged"):
        read(folder)
