"""The tiny capture, written again in other formats and with faults."""

import contextlib
import itertools
import json
import shutil

import numpy as np
import trimesh
from nerfstudio.data.utils import colmap_parsing_utils as colmap
from PIL import Image


@contextlib.contextmanager
def edited(source, folder):
    """Copies a capture, and yields its transforms.json to change."""
    shutil.copytree(source, folder)
    meta = json.loads((folder / "transforms.json").read_text())
    yield meta
    (folder / "transforms.json").write_text(json.dumps(meta))


def without_split(meta):
    for split in ("train", "val", "test"):
        meta.pop(f"{split}_filenames", None)


def seeds(folder):
    cloud = trimesh.load(folder / json.loads((folder / "transforms.json").read_text())["ply_file_path"], process=False)
    return np.array(cloud.vertices), np.array(cloud.colors[:, :3])


def write_seeds(path, points, colors):
    header = ["ply", "format ascii 1.0", f"element vertex {len(points)}"]
    header += [f"property double {name}" for name in "xyz"] + [f"property uchar {c}" for c in ("red", "green", "blue")]
    rows = [" ".join(map(repr, point.tolist() + color.tolist())) for point, color in zip(points, colors, strict=True)]
    path.write_text("\n".join([*header, "end_header", *rows, ""]))


def moved(source, folder, scale, offset):
    points, colors = seeds(source)
    with edited(source, folder) as meta:
        for frame in meta["frames"]:
            for row in frame["transform_matrix"][:3]:
                row[3] = scale * row[3] + offset
        write_seeds(folder / meta["ply_file_path"], scale * points + offset, colors)
    return folder


def repeated(source, folder, count):
    """A capture of `count` photos, which are links to the same few."""
    with edited(source, folder) as meta:
        without_split(meta)
        frames, meta["frames"] = meta["frames"], []
        for number, frame in zip(range(count), itertools.cycle(frames)):
            meta["frames"].append(frame | {"file_path": f"images/{number}.jpg"})
            (folder / f"images/{number}.jpg").hardlink_to(folder / frame["file_path"])
    return folder


def as_colmap(source, folder, model="sparse/0", suffix=".bin", rename=str):
    meta = json.loads((source / "transforms.json").read_text())
    (folder / "images").mkdir(parents=True)
    (folder / model).mkdir(parents=True)
    parameters = np.array([meta[key] for key in ("fl_x", "fl_y", "cx", "cy")])
    cameras, images, ids = {1: colmap.Camera(1, "PINHOLE", meta["w"], meta["h"], parameters)}, {}, np.array([1, 2])
    for number, frame in enumerate(reversed(meta["frames"]), start=1):
        name = rename(frame["file_path"].removeprefix("images/"))
        shutil.copy(source / frame["file_path"], folder / "images" / name)
        pose = np.array(frame["transform_matrix"]) * [1, -1, -1, 1]
        turn = colmap.rotmat2qvec(pose[:3, :3].T)
        images[number] = colmap.Image(number, turn, -colmap.qvec2rotmat(turn) @ pose[:3, 3], 1, name, np.eye(2), ids)
    points = {i: colmap.Point3D(i, *point, 0.5, ids, ids) for i, point in enumerate(zip(*seeds(source), strict=True))}
    colmap.write_model(cameras, images, points, folder / model, suffix)
    return folder


def as_blender(source, folder):
    meta = json.loads((source / "transforms.json").read_text())
    for split, frames in {"test": meta["frames"][:1], "train": meta["frames"][1:]}.items():
        (folder / split).mkdir(parents=True)
        for number, frame in enumerate(frames):
            Image.open(source / frame["file_path"]).save(folder / split / f"r_{number}.png")
            frame["file_path"] = f"./{split}/r_{number}"
        angle = 2 * np.arctan(meta["w"] / 2 / meta["fl_x"])
        (folder / f"transforms_{split}.json").write_text(json.dumps({"camera_angle_x": angle, "frames": frames}))
    return folder
