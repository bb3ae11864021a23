"""One capture with every blemish that is allowed, through both stages and the real models."""

import numpy as np
import pytest
import torch
from PIL import Image

from perceptual_laga import Scene
from perceptual_laga.language.models import Segmenter
from tests.plugin.captures import edited, without_split
from tests.plugin.in_process import ns, train

MASKED, TRANSPARENT, HIDDEN, BLANK = "cam0/1.png", "cam1/1.png", "café a.1.JPG", "café a.2.JPG"
SIZES = {MASKED: (101, 75), TRANSPARENT: (64, 48), HIDDEN: (48, 64), BLANK: (96, 72)}
SQUARE, EMPTY_TOP = np.s_[25:50, 35:65], np.s_[:12]


def write_capture(source, folder):
    with edited(source, folder) as meta:
        without_split(meta)
        del meta["frames"][len(SIZES) :]
        for frame, (name, (width, height)) in zip(meta["frames"], SIZES.items(), strict=True):
            pixels = np.array(Image.open(folder / frame["file_path"]).resize((width, height)).convert("RGBA"))
            focal = meta["fl_x"] * width / meta["w"]
            frame |= {"w": width, "h": height, "cx": width / 2, "cy": height / 2, "fl_x": focal, "fl_y": focal}
            mask = np.full((height, width), 255 * (name != HIDDEN), np.uint8)
            if name == MASKED:
                pixels[SQUARE], mask[SQUARE], frame["k1"] = (255, 0, 255, 255), 0, -0.2
            if name == TRANSPARENT:
                pixels[EMPTY_TOP] = np.random.default_rng(0).integers(0, [256, 256, 256, 1], pixels[EMPTY_TOP].shape)
            if name == BLANK:
                pixels[..., :3], frame["camera_model"] = 128, "OPENCV_FISHEYE"
                frame["transform_matrix"] = (frame["transform_matrix"] * np.array([-1, 1, -1, 1])).tolist()  # The sky.
            if name in (MASKED, HIDDEN):
                frame["mask_path"] = f"mask {width}.png"
                Image.fromarray(mask).save(folder / frame["mask_path"])
            frame["file_path"] = name
            (folder / name).parent.mkdir(exist_ok=True)
            Image.fromarray(pixels).convert("RGBA" if name == TRANSPARENT else "RGB").save(folder / name)
    return folder


def files_in(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


@pytest.fixture(scope="module")
def project(tiny_capture, tmp_path_factory):
    """A folder with the capture, its run and a cache of their own."""
    folder = tmp_path_factory.mktemp("messy")
    before = files_in(write_capture(tiny_capture, folder / "my capture"))
    options = "--max-num-iterations 100 --pipeline.language.point-grid 5 --pipeline.language.follow-objects False"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PERCEPTUAL_LAGA_CACHE", str(folder / "cache"))
        train(folder, "--data", folder / "my capture", *options.split(), method="perceptual-laga")
    assert files_in(folder / "my capture") == before
    return folder


def test_each_photo_gets_results_of_its_size_and_nothing_hidden_shows(project):
    scene = Scene.load(project / "scene/perceptual-laga/run")
    assert {name: scene.select(0).mask(name).shape[::-1] for name in scene.photo_names} == SIZES
    red, green, blue = scene.render(MASKED).color[SQUARE].T
    assert (np.minimum(red, blue) - green).max() < 0.25
    assert HIDDEN not in scene.field.sightings.photos


def test_a_resumed_language_stage_segments_only_what_changed_or_was_lost(project, monkeypatch):
    run, looked, look = project / "scene/perceptual-laga/run", [], Segmenter.look
    monkeypatch.setenv("PERCEPTUAL_LAGA_CACHE", str(project / "cache"))
    monkeypatch.setattr(Segmenter, "look", lambda self, photo: looked.append(photo.shape[:0:-1]) or look(self, photo))

    def resumed():
        looked.clear()
        next(run.glob("language-*.pt")).unlink()
        ns("train", "perceptual-laga", "--load-config", run / "config.yml")
        return Scene.load(run).field

    first = Scene.load(run).field
    entry = next((project / "cache/masks").iterdir())
    entry.write_bytes(entry.read_bytes()[:100])
    again = resumed()
    assert len(looked) == 1 and len(first.objects)
    torch.testing.assert_close(vars(again.objects), vars(first.objects), rtol=0, atol=0)
    torch.testing.assert_close(vars(again.descriptors), vars(first.descriptors), rtol=0, atol=0)

    Image.new("RGB", SIZES[BLANK], "blue").save(project / "my capture" / BLANK)
    resumed()
    assert looked == [SIZES[BLANK]]
