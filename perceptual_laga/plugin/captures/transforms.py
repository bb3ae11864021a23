"""transforms.json, as nerfstudio, Instant NGP and the Blender scenes write it."""

import contextlib
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float64
from PIL import Image
from torch import Tensor

from perceptual_laga.errors import InputError, reading
from perceptual_laga.plugin.captures import colmap
from perceptual_laga.plugin.captures.listing import Entry, Listing, Seeds, lens_of, nearest_rotation
from perceptual_laga.splat.images import opened
from perceptual_laga.splat.limits import check_photo_count
from perceptual_laga.splat.view import Frame

EARLY_APPLIED_TRANSFORM = [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0]]
"""What ns-process-data did to COLMAP's coordinates before it began to record that."""


def find_file(data: Path) -> Path | None:
    path = data if data.suffix.lower() == ".json" else data / "transforms.json"
    return path if path.is_file() else None


def read_listing(path: Path) -> Listing:
    with reading(path):
        meta = _load(path)
        check_photo_count(len(meta["frames"]))
        entries = [_entry(path.parent, meta | frame) for frame in meta["frames"]]
        splits = {
            split: {_photo(path.parent, name) for name in meta.get(f"{split}_filenames", ())}
            for split in ("train", "val", "test")
        }
    return Listing(entries, read_seeds(path), splits)


def read_blender_listing(folder: Path) -> Listing:
    """A file for each split. Validation photos are used only where there are no test photos."""
    train = read_listing(folder / "transforms_train.json")
    others = (path for split in ("test", "val") if (path := folder / f"transforms_{split}.json").exists())
    if (other := next(others, None)) is None:
        return train
    trained = {entry.path for entry in train.entries}
    test = [entry for entry in read_listing(other).entries if entry.path not in trained]
    return Listing(train.entries + test, train.seeds, {"train": trained})


def read_seeds(path: Path) -> Seeds:
    """The PLY that the file names, or else the points of the COLMAP model that ns-process-data left beside it."""
    with reading(path):
        if name := _load(path).get("ply_file_path"):
            return _ply_seeds(_resolve(path.parent, name))
    seeds, applied = colmap.read_seeds(path.parent / "colmap/sparse/0"), _applied_transform(path)
    return Seeds(seeds.points @ applied[:3, :3].T + applied[:3, 3], seeds.colors)


def frame_of(transform: Float64[Tensor, "3 4"], scale: float, path: Path | None) -> Frame:
    """A stock dataparser's transform and scale, which start from before what the file at `path` says it applied."""
    if path is not None:
        transform = transform @ _applied_transform(path).inverse()
        scale /= _load(path).get("applied_scale", 1)
    rotation = nearest_rotation(transform[:, :3])
    return Frame(rotation, -rotation.T @ transform[:, 3], scale)


def from_colmap(frame: Frame, path: Path) -> Frame:
    """The same training frame, reached from the COLMAP model that the file at `path` was made of."""
    applied = _applied_transform(path)
    turn = nearest_rotation(applied[:3, :3])
    return Frame(frame.rotation @ turn, turn.T @ (frame.origin - applied[:3, 3]), frame.scale)


def _load(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes())


def _resolve(folder: Path, name: str) -> Path:
    return folder / name.replace("\\", "/")


def _photo(folder: Path, name: str) -> Path:
    """Blender scenes leave out the extension."""
    path = _resolve(folder, name)
    return path if path.suffix.lower() in Image.registered_extensions() or path.exists() else Path(f"{path}.png")


def _entry(folder: Path, frame: dict[str, Any]) -> Entry:
    path = _photo(folder, frame["file_path"])
    if "w" not in frame or "h" not in frame:
        size = (1, 1)  # A file that will not open is reported later, with all the others.
        with contextlib.suppress(InputError), opened(path) as image:
            size = image.size
        frame["w"], frame["h"] = size
    if "fl_x" not in frame and "camera_angle_x" in frame:
        frame["fl_x"] = frame["w"] / 2 / math.tan(frame["camera_angle_x"] / 2)
    lens = lens_of({"fl_y": frame["fl_x"], "cx": float(frame["w"]) / 2, "cy": float(frame["h"]) / 2} | frame)
    pose = np.array(frame["transform_matrix"], dtype=np.float64).reshape(-1, 4)[:3].reshape(3, 4)
    mask = _resolve(folder, frame["mask_path"]) if frame.get("mask_path") else None
    return Entry(path, lens, torch.from_numpy(pose), mask)


def _applied_transform(path: Path) -> Float64[Tensor, "4 4"]:
    matrix = torch.eye(4, dtype=torch.float64)
    early = EARLY_APPLIED_TRANSFORM if (path.parent / "colmap/sparse/0").exists() else matrix.tolist()
    with reading(path):
        matrix[:3] = torch.from_numpy(np.array(_load(path).get("applied_transform", early), float)[:3].reshape(3, 4))
    return matrix


def _ply_seeds(path: Path) -> Seeds:
    from trimesh.exchange.ply import load_ply  # Slow to import.

    with reading(path), path.open("rb") as file:
        cloud = load_ply(file, skip_materials=True)
        points = np.array(cloud.get("vertices", ()), dtype=np.float64).reshape(-1, 3)
        colors = np.array(cloud["vertex_colors"])[:, :3] if "vertex_colors" in cloud else np.full(points.shape, 128)
    if colors.dtype.kind == "f" and colors.max(initial=0) <= 1:
        colors = (255 * colors).round()
    return Seeds(torch.from_numpy(points), torch.from_numpy(colors.astype(np.uint8)))
