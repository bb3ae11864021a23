import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from perceptual_laga.errors import InputError
from perceptual_laga.evaluation.labels import find_labels, read_labels
from tests.evaluation.cards import CHAIR, TABLE, card_scene, mask_of, write_3d_ovs, write_lerf, write_scannet


def test_labels_are_found_where_each_benchmark_puts_them(tmp_path, monkeypatch):
    for scene in ("beside", "scan", "bare"):
        (tmp_path / scene).mkdir()
    (tmp_path / "bare" / "transforms.json").write_text("{}")
    places = {
        "inside": write_lerf(tmp_path / "inside/label", [("chair", CHAIR)]),
        "beside": write_lerf(tmp_path / "label/beside", [("chair", CHAIR)]),
        "sofa": write_3d_ovs(tmp_path / "sofa/segmentations", {"chair": mask_of(CHAIR)}),
        "scan": write_scannet(tmp_path / "scan/scene0000_00_vh_clean_2.labels.ply", np.eye(3), [1, 2, 3]),
        "bare": None,
    }
    assert {scene: find_labels(tmp_path / scene) for scene in places} == places
    monkeypatch.chdir(tmp_path / "beside")
    assert find_labels(Path()) == places["beside"]
    assert read_labels(tmp_path / "sofa").classes == ("chair",)


def test_polygons_of_one_name_are_merged_and_keep_their_boxes(tmp_path):
    (label,) = read_labels(write_lerf(tmp_path, [("chair", CHAIR), ("chair ", TABLE)])).photos["a.jpg"]
    assert (label.mask == (mask_of(CHAIR) | mask_of(TABLE))).all()
    assert label.boxes.tolist() == [list(CHAIR), list(TABLE)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_json_label_file_reads_alike_in_the_encodings_of_windows(tmp_path, encoding):
    path = write_lerf(tmp_path, [("café", CHAIR)]) / "a.jpg.json"
    path.write_text(json.dumps(json.loads(path.read_text()), ensure_ascii=False), encoding=encoding)
    (tmp_path / "._a.jpg.json").write_bytes(b"\0\5")
    assert read_labels(tmp_path).queries == ["café"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_bom_crlf_and_blank_lines_leave_the_classes_as_they_are(tmp_path, encoding):
    write_3d_ovs(tmp_path, {"café": mask_of(CHAIR), "no. 2": mask_of(TABLE)})
    (tmp_path / "classes.txt").write_bytes("\ufeffcafé \r\n\r\nno. 2\r\n".encode(encoding))
    assert read_labels(tmp_path).classes == ("café", "no. 2")


def test_a_class_finds_its_mask_however_the_file_system_spells_it(tmp_path):
    write_3d_ovs(tmp_path, {"café": mask_of(CHAIR)})
    (tmp_path / "a/café.png").rename(tmp_path / "a/cafe\u0301.PNG")
    assert read_labels(tmp_path).queries == ["café"]


def test_classes_in_a_code_page_are_refused_and_not_guessed(tmp_path):
    (write_3d_ovs(tmp_path, {"café": mask_of(CHAIR)}) / "classes.txt").write_text("café\n", "cp1252")
    with pytest.raises(InputError, match=r"classes\.txt.*Save it as UTF-8"):
        read_labels(tmp_path)


def test_masks_of_zeros_and_ones_count_and_an_empty_mask_is_no_pair(tmp_path):
    write_3d_ovs(tmp_path, {"chair": mask_of(CHAIR), "table": np.zeros_like(mask_of(TABLE))})
    Image.fromarray(mask_of(CHAIR).astype(np.uint8)).save(tmp_path / "a/chair.png")
    (label,) = read_labels(tmp_path).photos["a"]
    assert (label.mask == mask_of(CHAIR)).all() and label.boxes.tolist() == [list(CHAIR)]


@pytest.mark.parametrize(
    ("labelled", "photos", "found"),
    [
        ("a.jpg", ["a.png", "ba.jpg"], "a.png"),
        ("a.jpg", ["a.png", "a.jpg", "cam/a.jpg"], "a.jpg"),
        ("a.1", ["a.jpg", "a.1.jpg", "a.2.jpg"], "a.1.jpg"),
        ("1.JPG", ["cam0/1.png", "cam0/11.png"], "cam0/1.png"),
        ("cam1\\1.png", ["cam0/1.png", "cam1/1.png"], "cam1/1.png"),
        ("café.jpg", ["cafe\u0301.jpg"], "cafe\u0301.jpg"),
        ("cam1/1.png", ["cam0/1.png", "cam1/1.png"], "cam1/1.png"),
    ],
)
def test_labels_find_their_photo_by_name(tmp_path, labelled, photos, found):
    labels = read_labels(write_lerf(tmp_path, [("chair", CHAIR)], labelled))
    assert list(labels.matched(card_scene(photos).views).photos) == [found]


@pytest.mark.parametrize(
    ("photos", "message"), [(["x/a.jpg", "y/a.jpg"], "x/a.jpg or y/a.jpg"), (["b.jpg"], "nothing")]
)
def test_labels_that_fit_two_photos_or_none_at_all_are_refused(tmp_path, photos, message):
    with pytest.raises(InputError, match=message):
        read_labels(write_lerf(tmp_path, [("chair", CHAIR)])).matched(card_scene(photos).views)


def test_labels_of_another_shape_than_the_photo_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"48x64, but a\.jpg is 64x48"):
        read_labels(write_3d_ovs(tmp_path, {"chair": mask_of(CHAIR).T})).matched(card_scene().views)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"objects"', '"shapes"'),
        ("64", "64000000"),
        ("64", "Infinity"),
        ("[10, 10]", "[NaN, 10]"),
        ("[10, 10]", "[10]"),
        ("}]}", ""),
    ],
)
def test_a_damaged_json_file_is_refused_by_name(tmp_path, old, new):
    path = write_lerf(tmp_path, [("chair", CHAIR)]) / "a.jpg.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=r"a\.jpg\.json"):
        read_labels(tmp_path)


def test_a_cut_or_missing_mask_is_refused_by_name(tmp_path):
    mask = write_3d_ovs(tmp_path, {"chair": mask_of(CHAIR), "table": mask_of(TABLE)}) / "a/table.png"
    mask.write_bytes(mask.read_bytes()[:60])
    with pytest.raises(InputError, match=r"table\.png"):
        read_labels(tmp_path)
    mask.unlink()
    with pytest.raises(InputError, match="'table'"):
        read_labels(tmp_path)


@pytest.mark.parametrize(("old", "new"), [(b"vertex 3", b"vertex 3000000000"), (b"label", b"class"), (b"ply", b"")])
def test_a_cloud_that_lacks_labels_or_claims_more_than_it_holds_is_refused(tmp_path, old, new):
    path = write_scannet(tmp_path / "scan.labels.ply", np.eye(3), [1, 2, 3])
    assert read_labels(path).nyu40.tolist() == [1, 2, 3]
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(InputError, match=r"scan\.labels\.ply"):
        read_labels(path)


@pytest.mark.parametrize(("name", "message"), [(".", "holds no labels"), ("nowhere", "does not exist")])
def test_a_folder_without_labels_is_refused(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        read_labels(tmp_path / name)
