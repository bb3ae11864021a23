"""With every part of Perceptual-GS off, the strategy does what splatfacto's does."""

import copy
from dataclasses import replace
from types import SimpleNamespace

import torch

from benchmarks.ablation import SPLATFACTO
from benchmarks.gpu.stock import STRATEGY
from benchmarks.harness import start
from perceptual_laga.plugin.data import read_capture


def as_gsplat_sees(observation):
    seen, camera = observation.rendering.footprints(), observation.camera
    sizes = {"width": camera.width, "height": camera.height, "n_cameras": 1, "gaussian_ids": None}
    return sizes | {"radii": seen.radius[None], "means2d": SimpleNamespace(absgrad=seen.absolute_gradient[None])}


def shapes(params):
    """All but the places, which a split draws at random, in an order that does not depend on the rows'."""
    rows = torch.cat([params[name].detach() for name in ("opacities", "scales", "features_dc")], dim=1)
    return rows.sort(dim=0).values


def test_each_densification_is_that_of_gsplats_default_strategy(tiny_capture, monkeypatch):
    capture = read_capture(tiny_capture, 1024)
    capture = replace(capture, points=capture.points[::8], colors=capture.colors[::8])
    settings = replace(SPLATFACTO, refine_every=60, reset_alpha_steps=180, densify_grad_thresh=3e-3, num_downscales=0)
    run = start(capture, replace(settings, co_regularize=False), 2400, torch.device("cpu"))
    assert (run.plan.refine_from, run.plan.reset_every, run.plan.screen_sizes_until) == (120, 180, 300)
    stock = replace(STRATEGY, grow_grad2d=3e-3, refine_start_iter=60, refine_every=60, reset_every=180)
    stock.refine_scale2d_stop_iter = 300
    grow = stock._grow_gs

    def grow_once(params, optimizers, state, step):
        """gsplat would both clone and split a small Gaussian that is wide on the image. Ours only splits it."""
        state["grad2d"][(state["radii"] > stock.grow_scale2d) & (step < 300)] = 0
        return grow(params, optimizers, state, step)

    stock._grow_gs = grow_once
    ours, stock_state, changes = run.strategy.step_post_backward, stock.initialize_state(run.state.extent), []

    def both(params, optimizers, state, step, observation):
        nonlocal stock_state
        theirs = copy.deepcopy(params)
        stock_optimizers = {name: torch.optim.Adam([tensor]) for name, tensor in theirs.items()}
        stock.step_post_backward(theirs, stock_optimizers, stock_state, step, as_gsplat_sees(observation))
        before = len(params["means"])
        ours(params, optimizers, state, step, observation)
        if run.plan.refines_at(step):
            torch.testing.assert_close(shapes(params), shapes(theirs))
            changes.append(len(params["means"]) - before)
            stock_state = stock.initialize_state(state.extent)

    monkeypatch.setattr(run.strategy, "step_post_backward", both)
    while run.steps_done < 300:
        run.step()
    assert len(changes) == 4 and all(changes)
