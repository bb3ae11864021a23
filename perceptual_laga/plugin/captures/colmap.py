"""COLMAP's sparse models, binary or text."""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from nerfstudio.data.utils import colmap_parsing_utils as colmap
from nerfstudio.process_data.colmap_utils import parse_colmap_camera_params

from perceptual_laga.errors import reading
from perceptual_laga.plugin.cameras import flip_axes
from perceptual_laga.plugin.captures.listing import Entry, Listing, Seeds, lens_of, unsupported_camera
from perceptual_laga.splat.lens import Lens
from perceptual_laga.splat.limits import check_photo_count
from perceptual_laga.storage import open_text

MODEL_FOLDERS = ("sparse/0", "colmap/sparse/0", "sparse")


def find_model(folder: Path) -> Path | None:
    models = (folder / name for name in MODEL_FOLDERS)
    return next((model for model in models if _file(model, "cameras").exists()), None)


def read_listing(folder: Path, model: Path) -> Listing:
    with reading(path := _file(model, "cameras")):
        cameras = colmap.read_cameras_binary(path).values() if path.suffix == ".bin" else _text_cameras(path)
        lenses = {camera.id: _lens(camera) for camera in cameras}
    with reading(path := _file(model, "images")):
        images = list(_binary_images(path) if path.suffix == ".bin" else _text_images(path))
        check_photo_count(len(images))
        if unknown := {image.camera_id for image in images} - set(lenses):
            raise ValueError(f"it uses camera {min(unknown)}, which {_file(model, 'cameras').name} lacks")
        entries = [Entry(_photo(folder, image.name), lenses[image.camera_id], _pose(image)) for image in images]
    splits = {}
    for split in ("train", "val", "test"):
        if (path := folder / f"{split}_list.txt").exists():
            with reading(path):
                splits[split] = {_photo(folder, name) for name in _lines(path) if name}
    return Listing(entries, read_seeds(model), splits)


def read_seeds(model: Path) -> Seeds:
    if not (path := _file(model, "points3D")).exists():
        return Seeds()
    with reading(path):
        rows = _binary_points(path) if path.suffix == ".bin" else _text_points(path)
        table = torch.from_numpy(np.fromiter(rows, (np.float64, 6)))
    return Seeds(table[:, :3], table[:, 3:].byte())


def _file(model: Path, stem: str) -> Path:
    binary = model / f"{stem}.bin"
    return binary if binary.exists() else model / f"{stem}.txt"


def _photo(folder: Path, name: str) -> Path:
    return folder / "images" / name.replace("\\", "/")


def _lens(camera: colmap.Camera) -> Lens:
    try:
        return lens_of(parse_colmap_camera_params(camera))
    except NotImplementedError:
        raise unsupported_camera(camera.model) from None


def _image(number: int, pose: list[Any], camera: int, name: str) -> colmap.BaseImage:
    quaternion, translation = np.split(np.array(pose, dtype=float), [4])
    return colmap.BaseImage(number, quaternion, translation, camera, name, None, None)


def _pose(image: colmap.BaseImage) -> torch.Tensor:
    rotation = colmap.qvec2rotmat(image.qvec / np.linalg.norm(image.qvec)).T
    return flip_axes(torch.from_numpy(np.column_stack([rotation, -rotation @ image.tvec])))


# nerfstudio's readers keep every 2D point and track, which are gigabytes for thousands of photos, and allocate whatever
# a count claims. Those for text also cut a name at its first space, and decode by the locale.
def _binary_images(path: Path) -> Iterator[colmap.BaseImage]:
    with path.open("rb") as file:
        for _ in range(*_unpack(file, "<Q")):
            number, *pose, camera = _unpack(file, "<I7dI")
            name = b"".join(iter(lambda: _unpack(file, "c")[0], b"\0"))
            yield _image(number, pose, camera, os.fsdecode(name))
            _skip_list(file, item_bytes=24)


def _binary_points(path: Path) -> Iterator[tuple[float, ...]]:
    with path.open("rb") as file:
        for _ in range(*_unpack(file, "<Q")):
            yield _unpack(file, "<8x3d3B8x")
            _skip_list(file, item_bytes=8)


def _unpack(file: BinaryIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(layout, file.read(struct.calcsize(layout)))


def _skip_list(file: BinaryIO, item_bytes: int) -> None:
    if count := _unpack(file, "<Q")[0]:
        file.seek(count * item_bytes - 1, os.SEEK_CUR)
        _unpack(file, "x")  # Seeking alone would not notice the end of the file.


def _lines(path: Path) -> Iterator[str]:
    with open_text(path) as file:
        yield from (line for line in map(str.strip, file) if not line.startswith("#"))


def _text_points(path: Path) -> Iterator[tuple[float, ...]]:
    for line in filter(None, _lines(path)):
        _, x, y, z, red, green, blue, *_ = line.split(maxsplit=7)
        yield tuple(map(float, (x, y, z, red, green, blue)))


def _text_cameras(path: Path) -> Iterator[colmap.Camera]:
    for line in filter(None, _lines(path)):
        number, model, width, height, *parameters = line.split()
        yield colmap.Camera(int(number), model, int(width), int(height), np.array(parameters, dtype=float))


def _text_images(path: Path) -> Iterator[colmap.BaseImage]:
    lines = _lines(path)
    for line in filter(None, lines):
        number, *pose, camera, name = line.split(maxsplit=9)
        yield _image(int(number), pose, int(camera), name)
        if len(next(lines, "").split()) % 3:
            raise ValueError(f"the line after {name} must list its 2D points, or be empty")
