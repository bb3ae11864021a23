"""Training on real gloo ranks, which meet through a file and talk over loopback."""

import copy
from dataclasses import replace

import torch

from benchmarks.harness import Scorer, finish, start
from perceptual_laga.perceptual import surgery
from perceptual_laga.perceptual.settings import ReconstructionSettings
from perceptual_laga.plugin.data import read_capture
from perceptual_laga.splat.gaussians import Gaussians
from tests.jobs import run_job

CPU, STEPS = torch.device("cpu"), 301
VARIANTS = [
    ReconstructionSettings(max_gaussians=4000, co_regularize=False),
    ReconstructionSettings(max_gaussians=2000, co_regularize=True, split_along_axis=False, sparse_seeds_pixels=0),
]


def train(path):
    capture, results = thinned(path), []
    for settings, steps in zip(VARIANTS, (STEPS, 60), strict=True):
        run = start(capture, settings, steps, CPU)
        while run.steps_done < 26:
            run.step()
        stopped = copy.deepcopy((run.params.state_dict(), run.state_dict(), run.state.statistics.views))
        results.append((stopped, finish(run).tensors()))
    return results


def thinned(path):
    capture = read_capture(path, 1024)
    return replace(capture, points=capture.points[::3], colors=capture.colors[::3])


def test_two_ranks_stay_identical_and_fit_as_well_as_one_which_can_carry_them_on(tiny_capture, tmp_path):
    first, second = run_job(2, tmp_path, train, tiny_capture)
    for (_, ours), (_, theirs) in zip(first, second, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    (params, state, own_views), together = first[0]
    assert len(together["means"]) != len(params["means"])
    assert torch.equal(state["statistics"]["views"], own_views + second[0][0][2])
    assert not torch.equal(own_views, second[0][0][2])

    capture = thinned(tiny_capture)
    alone, resumed = (start(capture, VARIANTS[0], STEPS, CPU) for _ in range(2))
    surgery.replace(resumed.params, resumed.optimizers, params)
    resumed.load_state_dict(state)
    scorer = Scorer(capture.photos, CPU, None)
    expected = scorer.score(finish(alone)).psnr
    assert scorer.score(Gaussians.of(together)).psnr > expected - 2
    assert scorer.score(finish(resumed)).psnr > expected - 2
