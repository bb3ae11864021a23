from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from perceptual_laga.splat.transform import ZERO, export_origin, to_capture, to_training
from perceptual_laga.splat.view import Frame
from tests.compute import reference
from tests.compute.reference import random_scene


def random_frame(seed, scale, offset=2.0):
    generator = torch.Generator().manual_seed(seed)
    turn, origin = torch.randn(4, 3, generator=generator, dtype=torch.float64).split([3, 1])
    return Frame((turn - turn.T).matrix_exp(), offset * origin[0], scale)


@given(st.integers(0, 999), st.floats(0.01, 2), st.integers(0, 3))
def test_moved_gaussians_look_the_same_from_a_camera_that_moves_with_them(seed, scale, degree):
    gaussians, camera = random_scene(seed, 40, 24, 16, degree)
    frame = random_frame(seed, scale)
    pose = torch.eye(4, dtype=torch.float64)
    pose[:3, :3] = camera.world_to_camera[:3, :3].double() @ frame.rotation
    pose[:3, 3] = -pose[:3, :3] @ frame.to_capture(camera.position)

    before = reference.render(gaussians, camera).image
    after = reference.render(to_capture(gaussians, frame), replace(camera, world_to_camera=pose.float())).image

    assert (after - before).abs().mean() < 1e-4


@given(st.integers(0, 999), st.sampled_from([0.01, 1.0, 100.0]), st.sampled_from([0.0, 2.0, 5e6]))
def test_there_and_back_loses_nothing_however_far_the_capture_lies_from_zero(seed, scale, offset):
    gaussians, frame = random_scene(seed, 40)[0], random_frame(seed, scale, offset)
    origin = export_origin(frame)

    back = to_training(to_capture(gaussians, frame, origin), frame, origin)

    for name in ("means", "scales", "features_rest"):
        assert torch.allclose(vars(back)[name], vars(gaussians)[name], atol=1e-3), name
    assert torch.cosine_similarity(back.quats, gaussians.quats).abs().min() == pytest.approx(1, abs=1e-5)


def test_an_ordinary_capture_is_exported_with_no_origin():
    assert export_origin(random_frame(0, 0.2, offset=100)) == ZERO
