"""The ways in which papers compare an answer with a label. All are called mIoU, and they give different figures."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree

from perceptual_laga.errors import InputError
from perceptual_laga.evaluation.labels import Label, Mask, PhotoLabels, PointLabels
from perceptual_laga.progress import Progress
from perceptual_laga.scene import Scene

_SCANNET_10 = {1: "wall", 2: "floor", 4: "bed", 5: "chair", 6: "sofa", 7: "table", 8: "door", 9: "window"}
_SCANNET_10 |= {10: "bookshelf", 33: "toilet"}
_SCANNET_15 = _SCANNET_10 | {3: "cabinet", 12: "counter", 14: "desk", 16: "curtain", 34: "sink"}
_SCANNET_19 = _SCANNET_15 | {11: "picture", 24: "refrigerator", 28: "shower curtain", 36: "bathtub"}
SCANNET_CLASSES = (_SCANNET_19, _SCANNET_15, _SCANNET_10)
"""OpenGaussian's three sets of classes, by NYU40 id."""

_PEAK_WINDOW = 0.03
"""Of the longer side. LangSplat averages over 30 pixels of about 1,000 before it looks for the peak."""
_FURTHEST_CLOUD = 0.05
"""Of its diagonal. A cloud whose median point is further from the Gaussians is in other coordinates."""


@dataclass(frozen=True)
class Pair:
    """The score of one query in one photo, or of one class over the points. Shares run from 0 to 1."""

    query: str
    photo: str | None
    iou: float
    located: bool | None = None
    """Whether the query's peak lies in a labelled box. Only the occluded protocol has it."""
    recall: float | None = None
    """The share of the label that was given its class. Only closed sets have it."""


def iou(answer: Bool[np.ndarray, "*shape"], label: Bool[np.ndarray, "*shape"]) -> float:
    return int(np.count_nonzero(answer & label)) / max(1, int(np.count_nonzero(answer | label)))


def resized(mask: Mask, shape: tuple[int, ...]) -> Mask:
    return cv2.resize(mask.astype(np.uint8), shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT) > 0


def peak_in_box(heat: Float[np.ndarray, "height width"], label: Label) -> bool:
    window = max(1, round(_PEAK_WINDOW * max(heat.shape)))
    _, highest, _, peak = cv2.minMaxLoc(cv2.blur(heat, (window, window)))
    point = np.floor((np.array(peak) + 0.5) * np.divide(label.mask.shape, heat.shape)[::-1])
    return highest > 0 and bool(((label.boxes[:, :2] <= point) & (point <= label.boxes[:, 2:])).all(axis=1).any())


def open_set(scene: Scene, labels: PhotoLabels) -> dict[str, list[Pair]]:
    """Each query is asked alone, and its Gaussians are drawn among the others (occluded) and without them."""
    answers = dict(zip(labels.queries, scene.query_many(labels.queries), strict=True))
    asked = [(photo, label) for photo, some in labels.photos.items() for label in some]
    occluded, isolated = [], []
    for photo, label in Progress().track(asked, "Scoring answers"):
        answer = answers[label.query]
        seen, alone = (resized(answer.mask(photo, isolated), label.mask.shape) for isolated in (False, True))
        located = bool(answer) and peak_in_box(answer.heat_map(photo), label)
        occluded.append(Pair(label.query, photo, iou(seen, label.mask), located))
        isolated.append(Pair(label.query, photo, iou(alone, label.mask)))
    return {"occluded": occluded, "isolated": isolated}


def closed_set(scene: Scene, labels: PhotoLabels) -> list[Pair]:
    """Every Gaussian takes its best class, and every pixel the class that weighs most in it."""
    votes = scene.classify(labels.classes).cpu()[:, None] == torch.arange(len(labels.classes))
    pairs = []
    for photo, some in labels.photos.items():
        weight, best = scene.blend(photo, votes).max(dim=0)
        class_map = best.where(weight > 0, -1).numpy()
        for label in some:
            answer = resized(class_map == labels.classes.index(label.query), label.mask.shape)
            pairs.append(_class_pair(label.query, photo, answer, label.mask))
    return pairs


def point_classes(scene: Scene, labels: PointLabels, classes: Sequence[str]) -> Int[np.ndarray, "points"]:
    """For each point, the best class of the nearest Gaussian that belongs to an object."""
    best = scene.classify(classes).cpu().numpy()
    means = scene.frame.to_capture(scene.gaussians.means).numpy(force=True)
    distances, nearest = KDTree(means[best >= 0]).query(labels.points)
    if np.median(distances) > _FURTHEST_CLOUD * np.linalg.norm(np.ptp(labels.points, axis=0)):
        raise InputError(
            f"The points of {labels.file} lie far from this scene's objects. "
            "Give the cloud that is in the same coordinates as the capture's poses."
        )
    return best[best >= 0][nearest]


def points(scene: Scene, labels: PointLabels) -> dict[str, list[Pair]]:
    """For each set of classes, those that the cloud has are scored, over the points that bear one of them."""
    protocols = {}
    for classes in SCANNET_CLASSES:
        scored = np.isin(labels.nyu40, list(classes))
        if scored.any():
            truth = labels.nyu40[scored]
            answer = np.array(list(classes))[point_classes(scene, labels, list(classes.values()))][scored]
            pairs = [_class_pair(classes[id], None, answer == id, truth == id) for id in np.unique(truth)]
            protocols[f"points_{len(classes)}"] = pairs
    if not protocols:
        raise InputError(f"No point of {labels.file} has one of ScanNet's 19 classes. Its labels must be NYU40 ids.")
    return protocols


def _class_pair(
    name: str, photo: str | None, answer: Bool[np.ndarray, "*shape"], label: Bool[np.ndarray, "*shape"]
) -> Pair:
    return Pair(name, photo, iou(answer, label), recall=float(answer[label].mean()))
