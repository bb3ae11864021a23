import numpy as np
import pytest
from PIL import Image

from perceptual_laga.evaluation.sheet import write_contact_sheet
from tests.evaluation.cards import CHAIR, card_scene, write_lerf, write_scannet


def sheet_of(scene, labels, tmp_path, tiles):
    write_contact_sheet(scene, labels, tmp_path / "out/sheet.png")
    return np.array_split(np.asarray(Image.open(tmp_path / "out/sheet.png"))[22:], tiles, axis=1)


def share(tile, channel):
    """Of the tile, that is brightly red, green or blue."""
    return ((tile[..., channel] > 200) & (tile.sum(axis=2) < 330)).mean()


def test_the_sheet_lights_up_the_label_and_the_answer_each_in_its_own_tile(tmp_path):
    photo, label, answer = sheet_of(card_scene(), write_lerf(tmp_path / "label", [("table", CHAIR)]), tmp_path, 3)
    assert min(share(photo, channel) for channel in range(3)) > 0.03
    assert share(label, 0) > 0.08 > 0.01 > share(label, 1) + share(label, 2)
    assert share(answer, 1) > 0.03 > 0.01 > share(answer, 0) + share(answer, 2)


@pytest.mark.parametrize("folder", ["label", "images"])
def test_the_sheet_shows_the_real_photo_if_it_lies_by_the_labels(tmp_path, folder):
    labels = write_lerf(tmp_path / "label", [("../{1+1} $é", CHAIR)])
    (tmp_path / folder).mkdir(exist_ok=True)
    Image.new("RGB", (64, 48), "lime").save(tmp_path / folder / "a.jpg")
    photo, _, unmatched = sheet_of(card_scene(), labels, tmp_path, 3)
    assert share(photo, 1) > 0.9 and share(unmatched, 1) < 0.02


def test_a_clouds_two_plans_differ_only_if_its_labels_differ_from_the_answer(tmp_path):
    scene = card_scene()

    def difference(nyu40):
        labels = write_scannet(tmp_path / "scan.labels.ply", scene.gaussians.means, np.repeat(nyu40, [400, 400, 3072]))
        label, answer = sheet_of(scene, labels, tmp_path, 2)
        return (label[:, 6:606] != answer[:, 3:603]).any(axis=2).mean()

    assert difference([5, 7, 1]) == 0 < difference([5, 7, 2])
