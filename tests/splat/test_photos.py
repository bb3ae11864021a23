import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from perceptual_laga.errors import InputError
from perceptual_laga.splat import images
from perceptual_laga.splat.decoding import Shot
from perceptual_laga.splat.lens import Lens
from perceptual_laga.splat.photos import Photos

NOISE = np.random.default_rng(0).integers(0, 256, (48, 64, 3), dtype=np.uint8)
GREY = NOISE[..., :1].repeat(3, axis=2)
SQUARE = np.s_[11:30, 21:42]


def shot(path, image, size=None, radial=(), mask=None, **saving):
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    path.parent.mkdir(exist_ok=True)
    image.save(path, **saving)
    if mask is not None:
        Image.fromarray(mask).save(mask := path.with_name(f"mask of {path.stem}.png"))
    width, height = size or image.size
    return Shot(path, Lens(width, width, width / 2, height / 2, width, height, radial), torch.eye(4), mask=mask)


def load(one, longest_side=1000):
    return Photos.open([one], longest_side).load(0)


def rgb(one, longest_side=1000):
    return load(one, longest_side).rgb.permute(1, 2, 0).numpy()


@pytest.mark.parametrize(
    ("name", "image", "expected"),
    [
        ("grey.png", GREY[..., 0], GREY),
        ("palette.png", Image.fromarray(GREY[..., 0]).convert("P"), GREY),
        ("16 bit.png", GREY[..., 0].astype(np.uint16) * 257, GREY),
        ("cmyk.TIF", Image.fromarray(NOISE).convert("CMYK"), NOISE),
        ("opaque.png", Image.fromarray(NOISE).convert("RGBA"), NOISE),
    ],
)
def test_every_kind_of_image_gives_plain_rgb(tmp_path, name, image, expected):
    pixels = load(shot(tmp_path / name, image))
    assert np.array_equal(pixels.rgb.permute(1, 2, 0), expected)
    assert pixels.rgb.is_contiguous() and pixels.alpha is None and pixels.keep is None


def test_an_exif_rotation_counts_only_if_the_pose_describes_the_turned_photo(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    stored = rgb(shot(tmp_path / "plain.JPG", NOISE))
    assert np.array_equal(rgb(shot(tmp_path / "a.JPG", NOISE, exif=exif)), stored)
    assert np.array_equal(rgb(shot(tmp_path / "b.JPG", NOISE, (48, 64), exif=exif)), np.rot90(stored, -1))


def test_shrinking_averages_areas(tmp_path):
    expected = NOISE.reshape(12, 4, 16, 4, 3).mean(axis=(1, 3))
    assert np.abs(rgb(shot(tmp_path / "a.png", NOISE), 16) - expected).max() <= 0.5


@given(st.integers(17, 130), st.integers(17, 130), st.integers(16, 100), st.sampled_from([(), (-0.1,)]))
def test_pixels_mask_and_camera_have_one_size(tmp_path_factory, width, height, longest_side, radial):
    image = np.full((height, width, 4), 200, np.uint8)
    one = shot(tmp_path_factory.mktemp("odd") / "a.png", image, radial=radial, mask=image[..., 0])
    photos = Photos.open([one], longest_side)
    camera = photos.views[0].camera
    assert max(camera.width, camera.height) == min(longest_side, max(width, height))
    for seen_by in (camera, camera.within(9)):
        pixels = photos.load(0, seen_by)
        assert pixels.rgb.shape[1:] == pixels.alpha.shape == pixels.keep.shape == (seen_by.height, seen_by.width)
        assert (pixels.rgb == 200).all() and (pixels.alpha == 200).all() and pixels.keep.all()


def test_photos_shipped_smaller_than_their_cameras_take_the_cameras_along(tmp_path):
    lens = Photos.open([shot(tmp_path / "a.png", NOISE, (255, 190))], 1000).views[0].lens
    assert (lens.width, lens.height, lens.cx, lens.cy) == pytest.approx((64, 48, 32, 24))


@pytest.mark.parametrize("radial", [(), (-0.2,)])
def test_what_lies_under_zero_alpha_changes_nothing(tmp_path, radial):
    image = np.full((48, 64, 4), (0, 200, 0, 255), np.uint8)
    image[SQUARE] = np.dstack([NOISE, np.zeros((48, 64))])[SQUARE]
    pixels = load(shot(tmp_path / "a.png", image, radial=radial), 25)
    assert pixels.alpha.unique().numel() > 2
    assert torch.equal(pixels.rgb, torch.tensor([0, 200, 0]).byte()[:, None, None] * (pixels.alpha > 0))
    assert pixels.over(torch.tensor([1.0, 0.0, 0.0]))[:, 8, 12].tolist() == [1, 0, 0]


@pytest.mark.parametrize("radial", [(), (-0.2,)])
@pytest.mark.parametrize("white", [np.uint8(255), np.uint8(1), np.uint8([255, 255, 255])])
def test_nothing_bleeds_from_under_a_mask(tmp_path, radial, white):
    image, mask = np.full((48, 64, 3), (0, 200, 0), np.uint8), np.full((48, 64, *white.shape), white)
    image[SQUARE], mask[SQUARE] = (255, 0, 255), 0
    pixels = load(shot(tmp_path / "a.png", image, radial=radial, mask=mask), 25)
    assert pixels.keep.float().mean() == pytest.approx(1 - 19 * 21 / (48 * 64), abs=0.03)
    assert torch.equal(pixels.rgb, torch.tensor([0, 200, 0]).byte()[:, None, None] * pixels.keep)


def test_an_all_zero_mask_keeps_nothing(tmp_path):
    pixels = load(shot(tmp_path / "a.png", NOISE, mask=np.zeros((48, 64), np.uint8)))
    assert not pixels.keep.any() and not pixels.rgb.any()


def test_similar_names_stay_apart(tmp_path):
    names = ["a.1.png", "a.2.png", "cam0/1.png", "cam1/1.png", "café 2.png"]
    photos = Photos.open([shot(tmp_path / name, np.full_like(NOISE, i)) for i, name in enumerate(names)], 64)
    assert [view.name for view in photos.views] == names
    assert [int(photos.load(index).rgb.max()) for index in range(5)] == [0, 1, 2, 3, 4]


def test_one_refusal_names_every_bad_file_and_no_good_one(tmp_path):
    names = ["good.jpg", "missing.jpg", "empty.jpg", "cut.jpg", "cut.png", "twice.jpg"]
    shots = [shot(tmp_path / name, NOISE) for name in names]
    shots += [
        shots[-1],
        shot(tmp_path / "turned.jpg", NOISE, (48, 64)),
        shot(tmp_path / "masked.jpg", NOISE, mask=NOISE[:24, :32]),
        shot(tmp_path / "lens.jpg", NOISE, radial=(np.nan,)),
        replace(shot(tmp_path / "pose.jpg", NOISE), world_to_camera=torch.full((4, 4), torch.nan)),
    ]
    shots[1].path.unlink()
    for one, share in zip(shots[2:5], (0, 0.7, 0.7), strict=True):
        one.path.write_bytes(one.path.read_bytes()[: int(share * one.path.stat().st_size)])
    with pytest.raises(InputError) as refusal:
        Photos.open(shots, 64)
    assert "good.jpg" not in str(refusal.value)
    for name in [*names[1:], "turned.jpg", "mask of masked.png", "lens.jpg", "pose.jpg"]:
        assert name in str(refusal.value)


def test_the_cache_is_bounded_and_shared_with_subsets(tmp_path):
    photos = Photos.open([shot(tmp_path / f"{i}.png", NOISE) for i in range(3)], 64, cache_bytes=2 * NOISE.nbytes)
    first, _, last = (photos.load(index) for index in range(3))
    assert photos.subset([2]).load(0) is last
    assert photos.load(0) is not first
    assert Photos.open([shot(tmp_path / "large.png", NOISE)], 64, cache_bytes=10).load(0).rgb.any()


def test_a_prefetched_photo_is_read_once_and_its_fault_reaches_whoever_loads_it(tmp_path, monkeypatch):
    photos = Photos.open([shot(tmp_path / f"{i}.png", NOISE) for i in range(2)], 64)
    photos.path(1).unlink()
    readers, read_photo = [], images.read_photo
    monkeypatch.setattr(images, "read_photo", lambda *a: readers.append(threading.current_thread()) or read_photo(*a))
    photos.prefetch(0)
    photos.prefetch(0)
    assert np.array_equal(photos.load(0).rgb.permute(1, 2, 0), NOISE)
    assert len(readers) == 1 and readers[0] is not threading.current_thread()
    photos.prefetch(1)
    with pytest.raises(InputError, match=r"1\.png is missing"):
        photos.load(1)


@pytest.mark.parametrize("size", [(512, 384), (510, 382), (509, 383)])
def test_a_large_jpeg_gives_what_a_png_of_its_pixels_gives(tmp_path, size):
    jpeg = shot(tmp_path / "a.jpg", Image.fromarray(GREY).resize(size))
    png = shot(tmp_path / "a.png", Image.open(jpeg.path))
    assert np.abs(rgb(jpeg, 32).astype(int) - rgb(png, 32)).max() <= 2


def test_the_digest_follows_content_lens_mask_and_size_but_not_the_name(tmp_path):
    def key(name, image=NOISE, longest_side=64, **options):
        return Photos.open([shot(tmp_path / name, image, **options)], longest_side).digest(0)

    assert key("a.png") == key("b.png")
    changes = [{}, {"image": GREY}, {"longest_side": 32}, {"radial": (0.1,)}, {"mask": GREY}, {"mask": NOISE}]
    assert len({key("a.png", **change) for change in changes}) == len(changes)
