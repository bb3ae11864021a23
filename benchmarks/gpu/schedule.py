"""Short runs that cross every stage of the schedule, and one at the limits of the defaults."""

import io
import statistics
import warnings
from dataclasses import replace

import torch

from benchmarks.gpu.training import MOST_GIGABYTES
from benchmarks.harness import Scorer, enlarged, finish, start
from benchmarks.measuring import costing, judge, report
from perceptual_laga.perceptual.settings import ReconstructionSettings
from perceptual_laga.perceptual.training import Reconstruction
from perceptual_laga.splat.capture import Capture
from perceptual_laga.splat.gaussians import Gaussians

_UNHURRIED = ReconstructionSettings(haste=0, num_downscales=1, co_regularize=False)


def cross_densification(capture: Capture, scorer: Scorer, steps: int) -> Gaussians:
    """Both resolutions, each SH degree, each rule of densification, opacity resets, and a checkpoint half-way."""
    settings = replace(_UNHURRIED, depth_reinitialization=False, size_rules=True, reset_alpha_steps=max(1, steps // 6))
    with costing(scorer.device) as cost:
        run = start(capture, settings, steps, scorer.device)
        while run.steps_done < steps // 2:
            run.step()
        torch.save(run.state_dict(), checkpoint := io.BytesIO())
        run = Reconstruction(run.params, run.photos, settings, steps, seed=0)
        run.load_state_dict(torch.load(io.BytesIO(checkpoint.getvalue()), map_location="cpu"))
        gaussians = finish(run)
    report("Densification, resets and a resume", f"{cost}, {scorer.score(gaussians)}")
    return gaussians


def cross_reinitialization(capture: Capture, scorer: Scorer, steps: int) -> None:
    """The depth reinitialisations and the restart, with the other way of each choice, and co-regularisation."""
    settings = replace(_UNHURRIED, use_absgrad=False, split_along_axis=False, pixel_weighted_gradient=True)
    settings.max_gaussians, settings.co_regularize = 2 * len(capture.points) + 1000, True
    with costing(scorer.device) as cost:
        run = start(capture, settings, steps, scorer.device)
        while run.steps_done < run.plan.refine_from:
            run.step()
        run.state.sparse_seeds = True
        gaussians = finish(run)
    report("Depth reinitialisation", f"{cost}, {scorer.score(gaussians)}")


def at_the_limits(capture: Capture, device: torch.device, steps: int, count: int, longest_side: int) -> None:
    """The memory of a large capture: eight photos enlarged, and the seed points copied up to the budget."""
    first = capture.photos.views[0].camera
    photos = enlarged(capture.photos, longest_side / max(first.width, first.height))
    if len(capture.points):
        rows, generator = torch.arange(count) % len(capture.points), torch.Generator().manual_seed(0)
        points = capture.points[rows] + 0.01 * torch.randn(count, 3, generator=generator)
        capture = replace(capture, points=points, colors=capture.colors[rows])
    settings = ReconstructionSettings(max_gaussians=count, haste=0, depth_reinitialization=False, co_regularize=False)
    run = start(replace(capture, photos=photos), settings, steps, device)
    seeds = len(run.params["means"])
    with costing(device) as cost:
        # The median leaves out the steps that densify, but not those that see a photo for the first time.
        waits = statistics.median(_waits_in_a_step(run) for _ in range(12)) if device.type == "cuda" else None
        finish(run)
    report(f"{seeds:,} Gaussians at {longest_side} pixels", f"{1000 * cost.seconds / steps:.1f} ms a step")
    judge("Peak GPU memory there", cost.gigabytes, MOST_GIGABYTES, " GB")
    judge("Waits for the GPU in a step, but gsplat's", waits, 0)


def _waits_in_a_step(run: Reconstruction) -> int:
    """torch reports the wait inside gsplat's extension on standard error, and not as a Python warning."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            run.step()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in caught or ())
