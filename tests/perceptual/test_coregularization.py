import copy
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.harness import finish, start
from perceptual_laga import compute
from perceptual_laga.perceptual.coregularization import CoRegularized, pseudo_view, unmatched
from perceptual_laga.perceptual.settings import ReconstructionSettings
from perceptual_laga.perceptual.training import Reconstruction
from perceptual_laga.plugin.data import read_capture

CPU = torch.device("cpu")
TOGETHER = ReconstructionSettings(max_gaussians=3000, co_regularize=True)


@pytest.fixture(scope="module")
def capture(tiny_capture):
    """Three photos to train on."""
    whole = read_capture(tiny_capture, 1024)
    return replace(whole, photos=whole.photos.subset([0, 1, 2, 7]))


@given(st.integers(0, 999), st.integers(1, 4))
def test_a_pseudo_view_is_a_rigid_camera_near_the_real_ones(capture, seed, count):
    cameras = [view.camera for view in capture.photos.views[:count]]
    view, positions = pseudo_view(cameras, torch.Generator().manual_seed(seed)), [own.position for own in cameras]
    turn, distances = view.world_to_camera[:3, :3], torch.cdist(view.position[None], torch.stack(positions))
    torch.testing.assert_close(turn @ turn.T, torch.eye(3))
    assert distances.min() <= torch.cdist(torch.stack(positions), torch.stack(positions)).max() + 1e-5
    assert (distances.min() > 1e-4) == (count > 1)


def test_only_a_gaussian_that_the_other_set_lacks_is_unmatched(capture):
    cameras = [view.camera for view in capture.photos.views]
    floater = torch.lerp(cameras[0].position, capture.points.mean(dim=0), 0.3)[None]
    lonely = unmatched(torch.cat([floater, capture.points + 1e-3]), capture.points, cameras)
    assert lonely.nonzero().tolist() == [[0]]


def test_the_two_sets_agree_at_an_unseen_view_better_than_two_trained_apart(capture):
    def disagreement(*runs):
        first, second = (compute.render(finish(run), capture.photos.held_out().views[0].camera).image for run in runs)
        return (first - second).abs().mean()

    together, apart = start(capture, TOGETHER, 200, CPU), start(capture, TOGETHER, 200, CPU)
    alone = Reconstruction(apart.params, apart.photos, TOGETHER, 200, 0)
    assert disagreement(together, together.partner) < 0.7 * disagreement(alone, apart.partner)


def test_a_resumed_pair_is_the_unbroken_one(capture):
    whole, first = start(capture, TOGETHER, 60, CPU), start(capture, TOGETHER, 60, CPU)
    while first.steps_done < 15:
        first.step()
    resumed = CoRegularized(copy.deepcopy(first.params), first.photos, TOGETHER, 60, 0)
    resumed.load_state_dict(copy.deepcopy(first.state_dict()))
    torch.testing.assert_close(finish(resumed).tensors(), finish(whole).tensors(), rtol=0, atol=0)


@pytest.mark.parametrize(("photos", "asked", "partnered"), [(16, None, True), (17, None, False), (3, False, False)])
def test_few_photos_are_co_regularized_unless_the_user_says_no(capture, photos, asked, partnered):
    repeated = replace(capture, photos=capture.photos.subset([1] * photos))
    assert isinstance(start(repeated, replace(TOGETHER, co_regularize=asked), 10, CPU), CoRegularized) == partnered


def test_a_floater_that_one_set_alone_has_is_pruned(capture):
    run = start(capture, replace(TOGETHER, depth_reinitialization=False), 60, CPU)
    behind = 3 * capture.photos.training().views[0].camera.position + torch.tensor([0, 0, 50])
    while run.steps_done < 9:
        run.step()
    run.params["means"].data[0], run.params["opacities"].data[0] = behind, 5
    run.step()
    assert (run.params["means"] - behind).norm(dim=1).min() > 1
