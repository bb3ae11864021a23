import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import jaccard_score

from perceptual_laga.demo import write_capture
from perceptual_laga.demo.tabletop import arrange
from perceptual_laga.errors import InputError
from perceptual_laga.evaluation.labels import find_labels
from perceptual_laga.evaluation.protocols import iou, resized
from perceptual_laga.evaluation.report import evaluate
from perceptual_laga.splat.lens import Lens
from perceptual_laga.splat.view import Frame, View
from tests.evaluation import cards
from tests.evaluation.cards import CHAIR, SEEN_TABLE, TABLE, WALL, card_scene, mask_of, write_lerf


def assert_has(metrics, expected):
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("scale", [1, 3])
def test_what_hides_an_answer_counts_only_in_the_occluded_protocol_at_any_size_of_label(tmp_path, scale):
    labels = write_lerf(tmp_path, [("chair", CHAIR), ("table", SEEN_TABLE)], scale=scale)
    expected = {"miou": 100, "localisation": 100, "pairs": 2, "miou_isolated": 75, "iou_isolated/table": 50}
    assert_has(evaluate(card_scene(), labels).metrics(), expected)


def test_means_run_over_pairs_and_a_query_that_finds_nothing_scores_zero(tmp_path):
    write_lerf(tmp_path, [("chair", CHAIR), ("table", (0, 35, 9, 45)), ("lamp", WALL)], "a.jpg")
    write_lerf(tmp_path, [("chair", (10, 10, 29, 17))], "b.jpg")
    metrics = evaluate(card_scene(["b.jpg", "a.jpg"]), tmp_path).metrics()
    assert_has(metrics, {"miou": 35, "accuracy_25": 50, "accuracy_50": 25, "pairs": 4})
    assert_has(metrics, {"iou/chair": 70, "iou/table": 0, "iou/lamp": 0})


def test_a_query_is_located_when_its_peak_lies_in_any_of_its_boxes(tmp_path):
    far = (50, 35, 60, 45)
    labels = write_lerf(tmp_path, [("chair", far), ("chair", CHAIR), ("table", far), ("lamp", WALL)])
    assert [pair.located for pair in evaluate(card_scene(), labels).protocols["occluded"].pairs] == [True, False, False]


def test_labels_are_compared_in_the_distorted_photo(tmp_path):
    lens = replace(cards.LENS, radial=(-0.3,))
    pixels = np.dstack(np.meshgrid(np.arange(64), np.arange(48))).reshape(-1, 1, 2) + 0.5
    matrix = cards.CAMERA.intrinsics.double().numpy()
    x, y = (
        cv2.undistortPoints(pixels, matrix, np.array([-0.3, 0, 0, 0]), P=matrix).reshape(48, 64, 2).transpose(2, 0, 1)
    )
    labels = cards.write_3d_ovs(tmp_path, {"chair": (x > 10) & (x < 30) & (y > 10) & (y < 30)})
    assert evaluate(card_scene(lens=lens), labels).metrics()["miou"] > evaluate(card_scene(), labels).metrics()["miou"]


def test_a_closed_set_gives_every_pixel_its_best_class(tmp_path):
    masks = {"wall": ~mask_of(CHAIR) & ~mask_of(TABLE), "table": mask_of(TABLE), "chair": mask_of((10, 10, 19, 29))}
    metrics = evaluate(card_scene(), cards.write_3d_ovs(tmp_path, masks)).metrics()
    assert_has(metrics, {"iou_closed_set/wall": 100, "iou_closed_set/table": 50, "iou_closed_set/chair": 50})
    assert_has(metrics, {"miou_closed_set": 200 / 3, "macc_closed_set": 250 / 3, "pairs": 3})


def test_points_are_scored_in_the_captures_coordinates_over_each_set_of_classes(tmp_path):
    frame = Frame(torch.eye(3).double().roll(1, 0), torch.tensor([10.0, 20, 30]).double(), 0.5)
    scene = card_scene(frame=frame)
    points = frame.to_capture(scene.gaussians.means).numpy()
    nyu40 = np.repeat([5, 7, 14, 1, 11, 0, 40], [400, 300, 100, 1000, 1000, 1000, 72])  # Some table is called desk.
    metrics = evaluate(scene, cards.write_scannet(tmp_path / "scan.labels.ply", points, nyu40)).metrics()
    assert_has(metrics, {"miou_points_10": 100, "miou_points_15": 275 / 4, "miou_points_19": 225 / 5})
    assert_has(metrics, {"macc_points_19": 60, "pairs_points_19": 5, "iou_points_19/wall": 50})
    with pytest.raises(InputError, match="same coordinates"):
        evaluate(scene, cards.write_scannet(tmp_path / "moved.labels.ply", points + 5, nyu40))
    with pytest.raises(InputError, match="NYU40"):
        evaluate(scene, cards.write_scannet(tmp_path / "other.labels.ply", points, nyu40 + 100))


def test_absent_queries_that_match_are_counted_and_a_labelled_one_is_refused(tmp_path):
    labels = write_lerf(tmp_path, [("chair", CHAIR)])
    report = evaluate(card_scene(), labels, ["teapot", "wall", "orange", "lamp"])
    assert_has(report.metrics(), {"absent_matched": 25, "absent_queries": 4})
    assert report.absent["wall"]
    with pytest.raises(InputError, match="Chair"):
        evaluate(card_scene(), labels, ["Chair"])


def test_absent_queries_beside_the_labels_join_those_that_are_given(tmp_path):
    labels = write_lerf(tmp_path / "label", [("chair", CHAIR)])
    (labels / "absent.txt").write_bytes("\ufeffteapot\r\n\r\nwall \r\n".encode())
    assert evaluate(card_scene(), tmp_path, ["teapot", "lamp"]).absent == {"teapot": False, "wall": True, "lamp": False}


def test_labels_for_a_photo_that_the_scene_lacks_are_named(tmp_path):
    for photo in ("a.jpg", "gone.jpg"):
        write_lerf(tmp_path, [("chair", CHAIR)], photo)
    with pytest.warns(UserWarning, match=r"gone\.jpg"):
        stored = json.loads(json.dumps(evaluate(card_scene(), tmp_path).to_dict()))
    assert stored["missing_photos"] == ["gone.jpg"]
    assert stored["pairs"]["occluded"] == [
        {"query": "chair", "photo": "a.jpg", "iou": 1, "located": True, "recall": None}
    ]


def test_the_demos_own_geometry_earns_its_labels_and_another_layout_does_not(tmp_path):
    write_capture(tmp_path, photos=5, width=192, height=144)
    transforms, frame = json.loads((tmp_path / "transforms.json").read_text()), Frame.identity()
    lens = Lens(*(transforms[key] for key in ("fl_x", "fl_y", "cx", "cy", "w", "h")))
    views = []
    for shot in transforms["frames"]:
        pose = torch.tensor(shot["transform_matrix"]) * torch.tensor([1, -1, -1, 1])
        views.append(View(shot["file_path"].split("/")[1], lens.pinhole(frame.world_to_camera(pose)), lens, False))

    def miou(seed):
        things = [surface for surface in arrange(np.random.default_rng(seed).spawn(1)[0]) if surface.labels]
        names = sorted({label for surface in things for label in surface.labels})
        points = [surface.points[::2, ::2].reshape(-1, 3) for surface in things]
        bears = [[name in surface.labels for surface in things] for name in names]
        field = cards.field_of(names, torch.from_numpy(np.repeat(bears, [len(some) for some in points], axis=1)))
        means = torch.from_numpy(np.concatenate(points)).float()
        scene = cards.NamedScene(cards.dots(means, 2e-3, torch.ones_like(means)), views, frame, field)
        return evaluate(scene, find_labels(tmp_path)).metrics()["miou"]

    assert miou(seed=0) > 70 and miou(seed=1) < 30


@given(arrays(bool, (2, 5, 7)), st.integers(1, 4))
def test_iou_is_jaccards_index_at_any_scale(masks, scale):
    first, second = (resized(mask, (5 * scale, 7 * scale)) for mask in masks)
    assert iou(first, second) == pytest.approx(jaccard_score(*masks.reshape(2, -1), zero_division=0))
