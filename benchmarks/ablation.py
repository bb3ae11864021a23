"""Perceptual-GS's ablation table, and the defaults beside splatfacto's strategy, all on one renderer.

    python -m benchmarks.ablation CAPTURE
    python -m benchmarks.ablation MIP_NERF_360 --steps 30000    # the paper's protocol, on each scene in the folder

Every row has the same photos, resolutions, learning rates and steps.
"""

import math
import sys
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Literal

import torch
import tyro
from PIL import Image

from benchmarks.harness import Scorer, Table, start, without_perception
from benchmarks.measuring import now
from perceptual_laga import compute
from perceptual_laga.evaluation.lpips import Lpips
from perceptual_laga.perceptual.plan import PAPER_STEPS, gaussian_budget
from perceptual_laga.perceptual.settings import ReconstructionSettings
from perceptual_laga.perceptual.training import Reconstruction
from perceptual_laga.plugin.data import read_capture
from perceptual_laga.splat.capture import Capture
from perceptual_laga.splat.limits import MOST_GAUSSIANS

PAPER = ReconstructionSettings(
    ssim_lambda=0.2,
    sensitivity_lambda=0.1,
    initial_scale=1,
    initial_opacity=0.1,
    use_absgrad=False,
    split_along_axis=False,
    cull_alpha_thresh=0.005,
    background_color="black",
    keep_clear_of_cameras=False,
)
PLAIN = without_perception(PAPER)
SPLATFACTO = replace(PLAIN, use_absgrad=True, size_rules=True, cull_alpha_thresh=0.1, background_color="random")
ABLATIONS = {
    "3DGS": PLAIN,
    "Perceptual-GS": PAPER,
    "without PE": replace(PAPER, enhance_sensitivity=False),
    "without HD": replace(PAPER, high_sensitivity_weight=math.inf),
    "without MD": replace(PAPER, medium_sensitivity_weight=math.inf),
    "without SDR": replace(PAPER, depth_reinitialization=False),
    "without OD": replace(PAPER, opacity_decline=False),
    "Pixel-GS": replace(PLAIN, pixel_weighted_gradient=True),
    "Pixel-GS and Perceptual-GS": replace(PAPER, pixel_weighted_gradient=True),
    "3DGS and OD": replace(PLAIN, opacity_decline=True),
    "3DGS, OD and DBR": replace(
        PAPER, high_sensitivity_weight=math.inf, medium_sensitivity_weight=math.inf, depth_reinitialization=False
    ),
}
_PAPER_BUDGET, _PAPER_SIDE = 7_000_000, 1600
"""Reinitialisation lifts half the budget, which is then the paper's 3.5 million points."""
_NEAR_ENOUGH = 0.15


def paper_side(folder: Path) -> int:
    """1600 pixels, but for Mip-NeRF 360 the size of the largest ready-made copies within that."""
    copies = [next(iter(sorted(copy.glob("*.[jJ][pP][gG]"))), None) for copy in folder.glob("images_[248]")]
    sides = [max(Image.open(photo).size) for photo in copies if photo]
    return max((side for side in sides if side <= _PAPER_SIDE), default=_PAPER_SIDE)


class Bench:
    """One capture's table."""

    def __init__(self, capture: Capture, title: str, steps: int, device: torch.device) -> None:
        self.capture, self.steps, self.device = capture, steps, device
        self.table = Table(title, Scorer(capture.photos, device, Lpips(device)))

    def start(self, settings: ReconstructionSettings, budget: int) -> Reconstruction:
        downscales = 0 if self.steps >= PAPER_STEPS else None
        settings = replace(settings, max_gaussians=budget, num_downscales=downscales, co_regularize=False)
        return start(self.capture, settings, self.steps, self.device)

    def ablate(self, names: list[str], budget: int) -> None:
        stayed_off = False
        for name in names:
            if name == "without SDR" and stayed_off:  # The run would be the same, step for step.
                self.table.add(name, *self.table.rows["Perceptual-GS"], note=" (it stayed off)")
                continue
            self.table.train(name, run := self.start(ABLATIONS[name], budget))
            stayed_off |= name == "Perceptual-GS" and not run.state.sparse_seeds

    def beside_splatfacto(self, budget: int, threshold: float, parts: Collection[str]) -> None:
        """The count that splatfacto ends with is the budget of the defaults."""
        count = self.table.train("splatfacto", *self._splatfacto_with(budget, threshold)).gaussians
        self.table.train("defaults", self.start(ReconstructionSettings(), count))
        if "alike" in parts:
            alike = ReconstructionSettings(ssim_lambda=0.2, initial_scale=1, initial_opacity=0.1)
            self.table.train("defaults, with splatfacto's loss and seeds", self.start(alike, count))
        if "half" in parts:
            self.table.train("defaults, half the Gaussians", self.start(ReconstructionSettings(), count // 2))

    def _splatfacto_with(self, count: int, threshold: float) -> tuple[Reconstruction, float]:
        """Tunes its threshold until, with no budget, it ends densifying with about `count` Gaussians."""
        slope, earlier = -1.3, None
        for _ in range(8):
            run, began = self.start(replace(SPLATFACTO, densify_grad_thresh=threshold), MOST_GAUSSIANS), now()
            while run.steps_done < run.plan.refine_until:
                run.step()
            reached = len(run.params["means"])
            print(f"splatfacto's threshold of {threshold:.3g} gives {reached:,} Gaussians.", file=sys.stderr)
            if abs(reached / count - 1) < _NEAR_ENOUGH:
                return run, now() - began
            if earlier:
                slope = min(-0.3, math.log(reached / earlier[1]) / math.log(threshold / earlier[0]))
            earlier, threshold = (threshold, reached), threshold * (count / reached) ** (1 / slope)
        raise SystemExit(f"No threshold was found that gives splatfacto {count:,} Gaussians.")


def main(
    folder: Path,
    /,
    steps: int = 3000,
    parts: tuple[Literal["paper", "splatfacto", "alike", "half"], ...] = ("paper", "splatfacto", "alike", "half"),
    rows: tuple[str, ...] = tuple(ABLATIONS),
    budget: int | None = None,
    threshold: float = 8e-4,
    longest_side: int | None = None,
) -> None:
    """Prints a table for each capture, and their means if there are several.

    Args:
        folder: A capture, or a folder of them.
        steps: For each row. The paper has 30,000.
        parts: The paper's rows; the defaults at splatfacto's count; with its loss and seeds too; at half its count.
        rows: Which of the paper's.
        budget: Of Gaussians. By default the device's; for the paper's rows twice that, or at 30,000 steps 7 million.
        threshold: Where the search for splatfacto's begins.
        longest_side: Of the photos. By default as in the paper.
    """
    if unknown := set(rows) - set(ABLATIONS):
        raise SystemExit(f"There is no row {unknown}. Choose from {list(ABLATIONS)}.")
    device, tables = compute.default_device(), []
    compute.require(device)
    usual = gaussian_budget(ReconstructionSettings(), device.type)
    for scene in sorted(images.parent for images in folder.glob("*/images")) or [folder]:
        bench = Bench(read_capture(scene, longest_side or paper_side(scene)), scene.name, steps, device)
        if set(parts) - {"paper"}:
            bench.beside_splatfacto(budget or usual, threshold, parts)
        if "paper" in parts:
            bench.ablate(list(rows), budget or (_PAPER_BUDGET if steps >= PAPER_STEPS else 2 * usual))
        tables.append(bench.table)
    if len(tables) > 1:
        Table.print_means(tables)


if __name__ == "__main__":
    tyro.cli(main)
