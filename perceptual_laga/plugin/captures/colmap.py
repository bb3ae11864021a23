"""COLMAP's sparse models, binary or text."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from nerfstudio.data.utils import colmap_parsing_utils as colmap
from nerfstudio.process_data.colmap_utils import parse_colmap_camera_params

from perceptual_laga.plugin.cameras import flip_axes
from perceptual_laga.plugin.captures.listing import Entry, Listing, Seeds, lens_of, reading, unsupported_camera
from perceptual_laga.splat.lens import Lens

MODEL_FOLDERS = ("sparse/0", "colmap/sparse/0", "sparse")


def find_model(folder: Path) -> Path | None:
    models = (folder / name for name in MODEL_FOLDERS)
    return next((model for model in models if _file(model, "cameras").exists()), None)


def read_listing(folder: Path, model: Path) -> Listing:
    with reading(path := _file(model, "cameras")):
        cameras = colmap.read_cameras_binary(path).values() if path.suffix == ".bin" else _text_cameras(path)
        lenses = {camera.id: _lens(camera) for camera in cameras}
    with reading(path := _file(model, "images")):
        images = list(colmap.read_images_binary(path).values() if path.suffix == ".bin" else _text_images(path))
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
        if path.suffix == ".bin":
            rows = [(*point.xyz, *point.rgb) for point in colmap.read_points3D_binary(path).values()]
        else:
            rows = [tuple(line.split(maxsplit=7)[1:7]) for line in _lines(path) if line]
        table = torch.from_numpy(np.array(rows, dtype=np.float64).reshape(len(rows), 6))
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


def _pose(image: colmap.BaseImage) -> torch.Tensor:
    rotation = colmap.qvec2rotmat(image.qvec / np.linalg.norm(image.qvec)).T
    return flip_axes(torch.from_numpy(np.column_stack([rotation, -rotation @ image.tvec])))


# nerfstudio's readers of the text files cut a name at its first space, and decode by the locale.
def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig") as file:
        yield from (line for line in map(str.strip, file) if not line.startswith("#"))


def _text_cameras(path: Path) -> Iterator[colmap.Camera]:
    for line in filter(None, _lines(path)):
        number, model, width, height, *parameters = line.split()
        yield colmap.Camera(int(number), model, int(width), int(height), np.array(parameters, dtype=float))


def _text_images(path: Path) -> Iterator[colmap.BaseImage]:
    lines = _lines(path)
    for line in filter(None, lines):
        number, *pose, camera, name = line.split(maxsplit=9)
        quaternion, translation = np.split(np.array(pose, dtype=float), [4])
        yield colmap.BaseImage(int(number), quaternion, translation, int(camera), name, None, None)
        if len(next(lines, "").split()) % 3:
            raise ValueError(f"the line after {name} must list its 2D points, or be empty")
