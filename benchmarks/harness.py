"""Training without nerfstudio, and scores on the held-out photos, for the benchmarks of reconstruction."""

from dataclasses import astuple, dataclass, replace
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from benchmarks.measuring import now
from perceptual_laga import compute
from perceptual_laga.evaluation.lpips import Lpips
from perceptual_laga.perceptual.coregularization import reconstruction
from perceptual_laga.perceptual.seeding import seed_parameters
from perceptual_laga.perceptual.settings import ReconstructionSettings
from perceptual_laga.perceptual.training import Reconstruction
from perceptual_laga.splat.capture import Capture
from perceptual_laga.splat.gaussians import Gaussians
from perceptual_laga.splat.photos import Photos


def enlarged(photos: Photos, zoom: float) -> Photos:
    """Eight of the training photos, which load at this multiple of their size."""
    some = photos.training().thinned(8)
    for index, view in enumerate(some.views):
        camera = view.camera.resized(round(zoom * view.camera.width), round(zoom * view.camera.height))
        some.views[index] = replace(view, camera=camera)
    return some


def without_perception(settings: ReconstructionSettings) -> ReconstructionSettings:
    """With none of Perceptual-GS's parts."""
    return replace(settings, sensitivity_lambda=0, opacity_decline=False, depth_reinitialization=False)


def start(capture: Capture, settings: ReconstructionSettings, steps: int, device: torch.device) -> Reconstruction:
    return reconstruction(seed_parameters(capture, settings, device, 0), capture.photos.training(), settings, steps, 0)


def finish(run: Reconstruction) -> Gaussians:
    while not run.finished:
        run.step()
    gaussians = Gaussians.of(run.params).map(Tensor.detach)
    if not all(tensor.isfinite().all() for tensor in gaussians.tensors().values()):
        raise RuntimeError("Training left values that are not finite.")
    return gaussians


@dataclass(frozen=True)
class Scores:
    psnr: float
    ssim: float
    lpips: float | None
    gaussians: int
    fps: float

    def __str__(self) -> str:
        perceived = "" if self.lpips is None else f", LPIPS {self.lpips:.4f}"
        return f"{self.gaussians:,} Gaussians, {self.psnr:.2f} dB, SSIM {self.ssim:.4f}{perceived}"


class Scorer:
    """Renders over black, as the papers do."""

    def __init__(self, photos: Photos, device: torch.device, lpips: Lpips | None) -> None:
        self.device, self._photos, self._lpips = device, photos.held_out(), lpips

    @torch.no_grad()
    def score(self, gaussians: Gaussians) -> Scores:
        psnr, ssim, distances, seconds = [], [], [], []
        compute.render(gaussians, self._photos.views[0].camera)  # It may have kernels to load.
        for index, view in enumerate(self._photos.views):
            began = now()
            image = compute.render(gaussians, view.camera).image.clamp(0, 1)
            seconds.append(now() - began)
            photo = self._photos.load(index).rgb.to(self.device) / 255
            psnr.append(-10 * (image - photo).square().mean().log10().item())
            ssim.append(1 - compute.image_loss(image, photo, compute.LossWeights(0, 1, 0))[0].item())
            if self._lpips:
                distances.append(self._lpips(image, photo))
        lpips = fmean(distances) if distances else None
        return Scores(fmean(psnr), fmean(ssim), lpips, len(gaussians), 1 / fmean(seconds))


class Table:
    """Prints Markdown, a row as soon as it is known."""

    def __init__(self, title: str, scorer: Scorer) -> None:
        self.scorer = scorer
        self.rows: dict[str, tuple[Scores, float]] = {}
        print(f"\n| {title} | PSNR | SSIM | LPIPS | Gaussians | Frames a second | Training |\n" + "|---" * 7 + "|")

    def add(self, name: str, scores: Scores, seconds: float, note: str = "") -> None:
        self.rows[name] = scores, seconds
        cells = f"{scores.psnr:.2f} | {scores.ssim:.3f} | {scores.lpips:.3f} | {scores.gaussians:,.0f}"
        print(f"| {name}{note} | {cells} | {scores.fps:.0f} | {seconds:.0f} s |", flush=True)

    def train(self, name: str, run: Reconstruction, seconds: float = 0) -> Scores:
        """Finishes a run that has taken `seconds` so far, and adds its row."""
        began = now()
        gaussians = finish(run)
        seconds += now() - began
        self.add(name, scores := self.scorer.score(gaussians), seconds, " (reinitialised)" * run.state.sparse_seeds)
        return scores

    @classmethod
    def print_means(cls, tables: list["Table"]) -> None:
        means = cls("Mean", tables[0].scorer)
        for name in tables[0].rows:
            *scores, seconds = np.mean([(*astuple(table.rows[name][0]), table.rows[name][1]) for table in tables], 0)
            means.add(name, Scores(*scores), seconds)
