"""Past a limit, ns-train refuses before it spends the memory or the time."""

import struct
import zlib

import pytest
import torch
from PIL import Image

from perceptual_laga.splat.decoding import Shot
from perceptual_laga.splat.gaussians import Gaussians
from perceptual_laga.splat.lens import Lens
from perceptual_laga.splat.limits import MOST_GAUSSIANS, MOST_PHOTOS, MOST_PIXELS
from perceptual_laga.splat.photos import Photos
from perceptual_laga.splat.ply import write_ply
from tests.caps import capped
from tests.compute.reference import random_scene
from tests.plugin.captures import edited
from tests.plugin.in_process import refusal

GAUSSIANS = random_scene(0, count=5, degree=1)[0]


@pytest.fixture(autouse=True)
def nerfstudio_is_loaded():
    """Its libraries are not to count towards the cap."""
    import nerfstudio.scripts.train  # noqa: F401


def test_a_photo_of_200_megapixels_is_read_in_little_memory(tmp_path):
    Image.new("L", size := (16320, 12240), 99).save(tmp_path / "a.jpg")
    with capped():
        photos = Photos.open([Shot(tmp_path / "a.jpg", Lens(9e3, 9e3, 8160, 6120, *size), torch.eye(4))], 1024)
        assert torch.equal(photos.load(0).rgb, torch.full((3, 768, 1024), 99).byte())


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("size", [(20_000, 15_000), (2_000_000, 1_500_000)])
def test_a_photo_past_the_limit_is_refused_by_its_header(tiny_capture, tmp_path, size):
    with edited(tiny_capture, tmp_path / "big") as meta:
        meta["frames"].append(meta["frames"][0] | {"file_path": "huge.png"})
    Image.new("RGB", (4, 3)).save(path := tmp_path / "big/huge.png")
    png = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", *size) + png[24:29]
    path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with capped():
        message = refusal(tmp_path, "--data", tmp_path / "big", "auto", "--eval-interval", 0)
    assert f"huge.png has more pixels than the limit of {MOST_PIXELS:,}" in message


def test_too_many_photos_are_refused(tiny_capture, tmp_path):
    with edited(tiny_capture, tmp_path / "many") as meta:
        meta["frames"] = [meta["frames"][0] | {"file_path": f"{n}.jpg"} for n in range(MOST_PHOTOS + 1)]
    with capped():
        assert f"the limit is {MOST_PHOTOS:,}" in refusal(tmp_path, "--data", tmp_path / "many")


def test_a_ply_of_too_many_gaussians_is_refused_by_its_header(tiny_capture, tmp_path):
    write_ply(path := tmp_path / "a.ply", GAUSSIANS)
    path.write_bytes(path.read_bytes().replace(b"vertex 5", b"vertex %d" % (MOST_GAUSSIANS + 1)))
    with capped():
        message = refusal(tmp_path, "--data", tiny_capture, "--pipeline.splat", path, method="perceptual-laga")
    assert "a.ply" in message and f"the limit is {MOST_GAUSSIANS:,}" in message


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        (GAUSSIANS.map(lambda tensor: tensor[:1].expand(10**9, *tensor.shape[1:])).tensors(), "the limit is"),
        (
            GAUSSIANS.map(lambda tensor: tensor[:1].expand(10**7, *tensor.shape[1:])).tensors(),
            "more means than it holds",
        ),
        ({"quats": torch.zeros(5, 3)}, "quats are not"),
        ({"scales": torch.zeros(4, 3)}, "scales are not"),
        ({"means": torch.zeros(5, 3).double()}, "means are not"),
        ({"features_rest": torch.zeros(5, 24, 3)}, "features_rest are not"),
    ],
)
def test_stored_tensors_that_are_no_gaussians_never_reach_a_renderer(tensors, message):
    with pytest.raises(ValueError, match=message):
        Gaussians.from_payload(GAUSSIANS.tensors() | tensors)
