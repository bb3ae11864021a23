import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from perceptual_laga.splat.lens import Lens

PLAIN = {"fx": 70.0, "fy": 72.0, "cx": 41.0, "cy": 29.0, "width": 80, "height": 60}
BARREL = Lens(**PLAIN, radial=(-0.25, 0.08, 0.01), tangential=(0.01, -0.006))
PINCUSHION = Lens(**PLAIN, radial=(0.4, 0.0, 0.0))
FISHEYE = Lens(**PLAIN | {"fx": 48.0, "fy": 48.0}, radial=(0.03, -0.01, 0.004, -0.001), fisheye=True)

lenses = st.builds(
    Lens,
    **{name: st.just(value) for name, value in PLAIN.items()},
    radial=st.tuples(st.floats(-0.6, 0.6), st.floats(-0.2, 0.2)),
    tangential=st.tuples(st.floats(-0.005, 0.005), st.floats(-0.005, 0.005)),
    fisheye=st.booleans(),
)


def coordinates(of):
    """An image whose pixels hold their own centres, so that warping it shows where each came from."""
    return torch.stack(torch.meshgrid(torch.arange(of.width), torch.arange(of.height), indexing="xy")) + 0.5


def opencv_projection(lens, camera):
    """Where on the file OpenCV puts the ray through each of the camera's pixels."""
    rays = camera.directions(coordinates(camera).flatten(1).T).double().numpy()[:, None]
    matrix, zero = np.array([[lens.fx, 0, lens.cx], [0, lens.fy, lens.cy], [0, 0, 1]]), np.zeros(3)
    if lens.fisheye:
        pixels, _ = cv2.fisheye.projectPoints(rays, zero, zero, matrix, np.array(lens.radial))
    else:
        k1, k2, k3 = lens.radial
        pixels, _ = cv2.projectPoints(rays, zero, zero, matrix, np.array([k1, k2, *lens.tangential, k3]))
    return torch.from_numpy(pixels).float().reshape(camera.height, camera.width, 2).permute(2, 0, 1)


@pytest.mark.parametrize("lens", [BARREL, PINCUSHION, FISHEYE])
def test_undistortion_agrees_with_opencv_and_fills_the_picture(lens):
    camera = lens.pinhole(torch.eye(4))
    expected = opencv_projection(lens, camera)
    assert (lens.undistort(coordinates(lens), camera) - expected)[:, 1:-1, 1:-1].abs().max() < 0.01
    margins = torch.stack([*expected, lens.width - expected[0], lens.height - expected[1]])
    assert 0 < margins.min() < 1


@pytest.mark.parametrize("lens", [BARREL, PINCUSHION, FISHEYE])
def test_a_render_from_the_covering_camera_aligns_with_every_pixel_of_the_file(lens):
    camera = lens.covering(lens.pinhole(torch.eye(4)).within(64))
    assert (lens.distort(opencv_projection(lens, camera), camera) - coordinates(lens)).abs().max() < 0.05


def test_a_lens_without_distortion_leaves_camera_and_pixels_alone():
    lens, image = Lens(**PLAIN), torch.rand(2, 60, 80)
    camera = lens.covering(lens.pinhole(torch.eye(4)))
    assert {name: getattr(camera, name) for name in PLAIN} == PLAIN
    assert torch.allclose(lens.distort(image, camera), image, atol=1e-4)


def test_a_fisheye_wider_than_any_pinhole_keeps_its_middle_and_leaves_its_rim_blank():
    lens = Lens(**PLAIN | {"fx": 20.0, "fy": 20.0}, fisheye=True)
    camera = lens.covering(lens.pinhole(torch.eye(4)))
    seen = lens.distort(torch.ones(1, camera.height, camera.width), camera)[0]
    assert max(camera.width, camera.height) < 2 * lens.width
    assert seen[15:45, 25:55].min() > 0.99 and seen[:, 0].max() == 0


@given(lenses)
def test_undistorting_and_distorting_returns_each_pixel_to_its_place(lens):
    camera = lens.covering(lens.pinhole(torch.eye(4)))
    returned = lens.distort(lens.undistort(coordinates(lens), camera), camera)
    assert (returned - coordinates(lens))[:, 15:45, 25:55].abs().max() < 0.1
