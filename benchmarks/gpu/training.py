"""Our reconstruction beside splatfacto, both scored by one renderer on the held-out photos."""

from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from unittest import mock

import torch
from torch import Tensor

from benchmarks.gpu.measuring import Cost, costing, judge, now, report
from benchmarks.gpu.stock import STRATEGY, Splatfacto
from perceptual_laga import compute
from perceptual_laga.evaluation import lpips
from perceptual_laga.perceptual.seeding import seed_parameters
from perceptual_laga.perceptual.settings import ReconstructionSettings
from perceptual_laga.perceptual.training import Reconstruction
from perceptual_laga.splat.capture import Capture
from perceptual_laga.splat.gaussians import Gaussians
from perceptual_laga.splat.photos import Photos

MOST_GIGABYTES, MOST_OF_STOCK_TIME = 8, 0.5


def start(capture: Capture, settings: ReconstructionSettings, steps: int, device: torch.device) -> Reconstruction:
    return Reconstruction(seed_parameters(capture, settings, device, 0), capture.photos.training(), settings, steps, 0)


def finish(run: Reconstruction) -> Gaussians:
    while not run.finished:
        run.step()
    gaussians = Gaussians.of(run.params).map(Tensor.detach)
    if not all(tensor.isfinite().all() for tensor in gaussians.tensors().values()):
        raise RuntimeError("Training left values that are not finite.")
    return gaussians


@dataclass(frozen=True)
class Scores:
    gaussians: int
    psnr: float
    ssim: float
    lpips: float | None

    def __str__(self) -> str:
        perceived = "" if self.lpips is None else f", LPIPS {self.lpips:.4f}"
        return f"{self.gaussians:,} Gaussians, {self.psnr:.2f} dB, SSIM {self.ssim:.4f}{perceived}"


class Scorer:
    """Gives no LPIPS unless `vgg` is a file of real weights."""

    def __init__(self, photos: Photos, vgg: Path, device: torch.device) -> None:
        self.device, self._photos, self._vgg = device, photos.held_out(), vgg
        self._lpips = lpips.Lpips(device) if vgg.exists() else None

    @torch.no_grad()
    def score(self, gaussians: Gaussians) -> Scores:
        psnr, ssim, distances = [], [], []
        for index, view in enumerate(self._photos.views):
            image = compute.render(gaussians, view.camera).image.clamp(0, 1)
            photo = self._photos.load(index).rgb.to(self.device) / 255
            psnr.append(-10 * (image - photo).square().mean().log10().item())
            ssim.append(1 - compute.image_loss(image, photo, compute.LossWeights(0, 1, 0))[0].item())
            if self._lpips:
                with mock.patch.object(lpips, "VGG", str(self._vgg)):
                    distances.append(self._lpips(image, photo))
        return Scores(len(gaussians), fmean(psnr), fmean(ssim), fmean(distances) if distances else None)


def _stock(capture: Capture, scorer: Scorer, steps: int, deadline: float) -> tuple[int, Cost, Scores]:
    """If time is short it stops just before an opacity reset, which is when it is at its best."""
    with costing(scorer.device) as cost:
        run, stretch = Splatfacto(capture, scorer.device, seed=0), 0.0
        while run.steps_done < steps and (not run.steps_done or now() + stretch < deadline):
            began = now()
            for _ in range(min(STRATEGY.reset_every, steps - run.steps_done)):
                run.step()
            stretch = now() - began
    return run.steps_done, cost, scorer.score(Gaussians.of(run.params))


def race(capture: Capture, scorer: Scorer, steps: int, deadline: float) -> Gaussians:
    """Trains splatfacto, and then ours on its defaults for ever more steps until its LPIPS is as low."""
    for index in range(len(capture.photos)):  # Neither pays for decoding them.
        capture.photos.load(index)
    done, stock_cost, stock = _stock(capture, scorer, steps, (now() + deadline) / 2)
    report(f"splatfacto, {done:,} steps" + ("" if done == steps else " (out of time)"), f"{stock_cost}, {stock}")
    share = None
    for own_steps in (-(-done // 8), -(-done // 4), -(-done // 2), done):
        with costing(scorer.device) as cost:
            gaussians = finish(start(capture, ReconstructionSettings(), own_steps, scorer.device))
        own = scorer.score(gaussians)
        report(f"Ours, {own_steps:,} steps", f"{cost}, {own}")
        if own.lpips is not None and stock.lpips is not None and own.lpips <= stock.lpips:
            share = cost.seconds / stock_cost.seconds
        if share is not None or now() + 2.5 * cost.seconds > deadline:
            break
    name = "Time to splatfacto's LPIPS, over its time"
    if share is None and stock.lpips is not None:
        report(name, f"MISSED: not reached in {cost.seconds / stock_cost.seconds:.2f} of its time")
    else:
        judge(name, share, MOST_OF_STOCK_TIME)
    judge("Peak GPU memory in our last run", cost.gigabytes, MOST_GIGABYTES, " GB")
    return gaussians
