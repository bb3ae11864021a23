"""The contact sheet: every label beside the scene's answer."""

from pathlib import Path

import cv2
import matplotlib
import numpy as np
from jaxtyping import Int
from PIL import Image, ImageOps

from perceptual_laga.evaluation.labels import Mask, PhotoLabels, PointLabels, read_labels
from perceptual_laga.evaluation.protocols import SCANNET_CLASSES, iou, point_classes, resized
from perceptual_laga.evaluation.tiles import Tile, write_tiles
from perceptual_laga.scene import Scene
from perceptual_laga.splat.images import read_photo

_PHOTO_SIDE, _PLAN_SIDE = 300, 600
_PAIRS_IN_A_ROW = 2
_LABEL_COLOR, _ANSWER_COLOR = (60, 230, 120), (255, 212, 50)


def write_contact_sheet(scene: Scene, labels: Path, path: Path) -> None:
    """Writes a PNG of photo, label and 3D occluded answer for each pair; for a point cloud, its classes from above."""
    truth = read_labels(labels)
    if isinstance(truth, PointLabels):
        write_tiles(path, [_plans(scene, truth)], (_PLAN_SIDE, _PLAN_SIDE))
        return
    tiles = _pairs(scene, truth.matched(scene.views))
    width, height = np.max([tile.picture.size for tile in tiles if tile.picture], axis=0).tolist()
    across = 3 * _PAIRS_IN_A_ROW
    write_tiles(path, [tiles[start : start + across] for start in range(0, len(tiles), across)], (width, height))


def _pairs(scene: Scene, truth: PhotoLabels) -> list[Tile]:
    answers = dict(zip(truth.queries, scene.query_many(truth.queries), strict=True))
    tiles = []
    for name, labels in truth.photos.items():
        picture, caption = _photo(scene, name, truth.folder)
        photo = ImageOps.contain(picture, (_PHOTO_SIDE, _PHOTO_SIDE))
        for label in labels:
            answer = answers[label.query]
            mask = resized(answer.mask(name), label.mask.shape)
            verdict = f"IoU {100 * iou(mask, label.mask):.1f}" if answer else "no match"
            tiles += [
                Tile(photo, caption),
                Tile(_marked(photo, label.mask, _LABEL_COLOR), f"label: {label.query}"),
                Tile(_marked(photo, mask, _ANSWER_COLOR), f"answer: {verdict}"),
            ]
    return tiles


def _photo(scene: Scene, name: str, labels: Path) -> tuple[Image.Image, str]:
    """A picture and its caption. A run holds no photos, so unless they lie by the labels, a render stands in."""
    for path in (labels / name, labels.parent / "images" / name):
        if path.is_file():
            return Image.fromarray(read_photo(path, scene.views[name].lens)[..., :3]), name
    return Image.fromarray((255 * scene.render(name).color).round().astype(np.uint8)), f"{name} (rendered)"


def _marked(photo: Image.Image, mask: Mask, color: tuple[int, int, int]) -> Image.Image:
    """The masked part as it is, inside an outline, with all else dimmed."""
    inside = resized(mask, (photo.height, photo.width))
    pixels = np.where(inside[..., None], np.asarray(photo), np.asarray(photo) // 3)
    pixels[cv2.dilate(inside.astype(np.uint8), np.ones((3, 3))) > inside] = color
    return Image.fromarray(pixels)


def _plans(scene: Scene, truth: PointLabels) -> list[Tile]:
    """The scored points, seen down ScanNet's z axis, with a colour for each of the 19 classes."""
    classes = SCANNET_CLASSES[0]
    bears = truth.nyu40[:, None] == list(classes)
    lowest_first = np.argsort(truth.points[:, 2])
    drawn = lowest_first[bears.any(axis=1)[lowest_first]]
    corner, extent = truth.points[:, :2].min(axis=0), np.ptp(truth.points[:, :2], axis=0).max()
    spots = ((truth.points[drawn, :2] - corner) / extent * (_PLAN_SIDE - 1)).astype(int).tolist()

    def plan(indices: Int[np.ndarray, "points"]) -> Image.Image:
        pixels = np.full((_PLAN_SIDE, _PLAN_SIDE, 3), 255, np.uint8)
        colors = matplotlib.colormaps["tab20"](indices[drawn], bytes=True).tolist()
        for spot, color in zip(spots, colors, strict=True):
            cv2.circle(pixels, spot, 2, color, cv2.FILLED)
        return Image.fromarray(pixels[::-1])

    answer = point_classes(scene, truth, list(classes.values()))
    return [Tile(plan(bears.argmax(axis=1)), f"label: {truth.file.name}"), Tile(plan(answer), "answer")]
