"""The label formats of LERF-OVS, 3D-OVS and ScanNet, as they are published."""

import json
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int

from perceptual_laga.errors import InputError, reading
from perceptual_laga.splat.images import fits, opened
from perceptual_laga.splat.limits import MOST_PIXELS
from perceptual_laga.splat.view import View
from perceptual_laga.storage import open_text

Mask = Bool[np.ndarray, "height width"]

_CLASSES_FILE = "classes.txt"
_ABSENT_FILE = "absent.txt"
_SCANNET_FILES = "[!.]*.labels.ply"
_LERF_FILES = "[!.]*.json"
_PICTURE_SUFFIX = re.compile(r"\.(jpe?g|png|tiff?|webp|bmp)$", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Label:
    """The right answer to one query in one photo."""

    query: str
    mask: Mask
    boxes: Float[np.ndarray, "boxes 4"]
    """(left, top, right, bottom) in the mask's pixels, ends included."""


@dataclass(frozen=True, eq=False)
class PhotoLabels:
    """Masks that were drawn on photos as they are on disk."""

    folder: Path
    photos: dict[str, list[Label]]
    """By the name that the labels give each photo, which may lack its folder or suffix."""
    classes: tuple[str, ...] = ()
    """The closed set, if there is one: between them, these name every pixel."""
    missing: tuple[str, ...] = ()
    """Labelled photos that `matched` did not find."""

    @property
    def queries(self) -> list[str]:
        return list(dict.fromkeys(label.query for labels in self.photos.values() for label in labels))

    def matched(self, views: Mapping[str, View]) -> "PhotoLabels":
        """The same labels under the names of a scene's photos. A warning names those that the scene lacks."""
        photos: dict[str, list[Label]] = {}
        missing = []
        for name, labels in self.photos.items():
            found = _photos_named(name, views)
            if not found:
                missing.append(name)
                continue
            photo, lens = found[0], views[found[0]].lens
            if len(found) > 1 or photo in photos:
                raise InputError(
                    f"The labels for {name} in {self.folder} do not pair off with {' or '.join(found)}. "
                    "Name each photo once, by its whole path below the photos' folder."
                )
            for height, width in {label.mask.shape for label in labels}:
                if not fits((width, height), lens):
                    raise InputError(
                        f"The labels for {name} in {self.folder} are {width}x{height}, but {photo} is "
                        f"{lens.width}x{lens.height}. Draw them on the whole photo, at any scale."
                    )
            photos[photo] = labels
        lacking = f"The scene has no photo for these labels in {self.folder}: {', '.join(missing)}."
        if not any(photos.values()):
            raise InputError(f"{lacking} That leaves nothing to score. Give the labels of this run's capture.")
        if missing:
            warnings.warn(f"{lacking} They are not scored.", stacklevel=2)
        return replace(self, photos=photos, missing=tuple(missing))


def _photos_named(name: str, photos: Iterable[str]) -> list[str]:
    """The photos that fit a name that may lack folders, or have no suffix or another one."""
    wanted = _tidy(_PICTURE_SUFFIX.sub("", name)).replace("\\", "/")
    similar = [photo for photo in photos if _tidy(f"/{Path(photo).with_suffix('').as_posix()}").endswith(f"/{wanted}")]
    return [name] if name in similar else similar


@dataclass(frozen=True, eq=False)
class PointLabels:
    """A labelled point cloud, in the capture's coordinates."""

    file: Path
    points: Float[np.ndarray, "n 3"]
    nyu40: Int[np.ndarray, "n"]
    """Each point's class; 0 if it has none."""


def find_labels(capture_folder: Path) -> Path | None:
    """A capture's labels, if they lie where one of the benchmarks puts them."""
    scene = capture_folder.resolve()
    folders = [scene / "label", scene.parent / "label" / scene.name]
    found = [folder for folder in folders if any(folder.glob(_LERF_FILES))]
    found += [path.parent for path in scene.glob(f"segmentations/{_CLASSES_FILE}")]
    return next(iter([*found, *sorted(scene.glob(_SCANNET_FILES))]), None)


def read_labels(path: Path) -> PhotoLabels | PointLabels:
    """Reads a folder of labels, a labelled point cloud, or the labels of the capture in that folder."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a folder of labels or a labelled point cloud.")
    path = find_labels(path) or path
    if path.suffix == ".ply":
        return _read_scannet(path)
    labels = _read_3d_ovs(path) if (path / _CLASSES_FILE).is_file() else _read_lerf_ovs(path)
    if not labels.queries:
        raise InputError(
            f"{path} holds no labels. Give one scene's folder of LERF-OVS .json files, 3D-OVS's segmentations folder "
            "or ScanNet's .labels.ply file."
        )
    return labels


def read_absent(labels: PhotoLabels | PointLabels) -> tuple[str, ...]:
    """The things that a file beside the labels says are not in the scene, if there is one."""
    path = (labels.folder if isinstance(labels, PhotoLabels) else labels.file.parent) / _ABSENT_FILE
    return _read_names(path) if path.exists() else ()


def _read_names(path: Path) -> tuple[str, ...]:
    with reading(path, "Save it as UTF-8, one name a line."), open_text(path) as file:
        return tuple(dict.fromkeys(filter(None, map(_tidy, file))))


def _tidy(name: str) -> str:
    """macOS spells the accents of file names otherwise than keyboards do."""
    return unicodedata.normalize("NFC", name.strip())


def _read_lerf_ovs(folder: Path) -> PhotoLabels:
    photos: dict[str, list[Label]] = {}
    for path in sorted(folder.glob(_LERF_FILES)):
        with reading(path, "Mend it as a LERF-OVS label file, or move it away."):
            name, labels = _parse_lerf_ovs(path.read_bytes())
        if name in photos:
            raise InputError(f"{path} is a second label file for the photo {name}. Keep one of them.")
        photos[name] = labels
    return PhotoLabels(folder, photos)


def _parse_lerf_ovs(content: bytes) -> tuple[str, list[Label]]:
    """Polygons of one name are merged. OpenCV fills them, as in LangSplat's scoring: edges count as inside."""
    stored = json.loads(content)
    width, height = int(stored["info"]["width"]), int(stored["info"]["height"])
    if min(width, height) < 1 or width * height > MOST_PIXELS:
        raise ValueError(f"{width}x{height} is not the size of a photo")
    masks: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((height, width), np.uint8))
    boxes = defaultdict(list)
    for thing in stored["objects"]:
        query, polygon = _tidy(thing["category"]), np.array(thing["segmentation"], float).reshape(-1, 2)
        if not query or not len(polygon) or not (np.abs(polygon) < 4 * (width + height)).all():
            raise ValueError(f"the object {query!r} needs a name and a polygon that lies on the photo")
        cv2.fillPoly(masks[query], [polygon.astype(np.int32)], (1,))
        boxes[query].append(np.sort(np.array(thing["bbox"], float).reshape(2, 2), axis=0).ravel())
    labels = [Label(query, mask.view(bool), np.array(boxes[query])) for query, mask in masks.items()]
    return stored["info"]["name"].strip(), labels


def _read_3d_ovs(folder: Path) -> PhotoLabels:
    classes = _read_names(folder / _CLASSES_FILE)
    photos = {}
    for photo in sorted(path for path in folder.glob("[!.]*") if path.is_dir()):
        files = {_tidy(path.stem): path for path in photo.glob("[!.]*.[pP][nN][gG]")}
        if unpaired := sorted(files.keys() ^ set(classes)):
            raise InputError(
                f"{photo} should hold one PNG for each line of {_CLASSES_FILE}, but they differ in {unpaired}. "
                "Add what is missing; a class that the photo does not show has a black mask."
            )
        masks = {name: _read_mask(files[name]) for name in classes}
        photos[photo.name] = [Label(name, mask, _box(mask)) for name, mask in masks.items() if mask.any()]
    return PhotoLabels(folder, photos, classes)


def _read_mask(path: Path) -> Mask:
    """True where the picture is brighter than half its brightest, so that 0 and 1 serve as well as 0 and 255."""
    try:
        with opened(path) as image:
            grey = np.asarray(image.convert("L"))
    except InputError as fault:
        raise InputError(f"{fault}. Replace it.") from fault
    return grey > grey.max() // 2


def _box(mask: Mask) -> Float[np.ndarray, "1 4"]:
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return np.array([[left, top, left + width - 1, top + height - 1]], float)


def _read_scannet(path: Path) -> PointLabels:
    from trimesh.exchange.ply import load_ply  # Slow to load, and only this format needs it.

    with reading(path, "Give ScanNet's _vh_clean_2.labels.ply: points with a `label` each."), path.open("rb") as file:
        vertices = load_ply(file, skip_materials=True)["metadata"]["_ply_raw"]["vertex"]
        x, y, z, label = (np.ravel(vertices["data"][name]) for name in ("x", "y", "z", "label"))
        points = np.stack([x, y, z], axis=1).astype(float)
        if len(points) != vertices["length"] or not np.isfinite(points).all():
            raise ValueError("points are missing")
        return PointLabels(path, points, label.astype(int))
