"""The scores that `ns-eval` and the loggers report."""

import statistics
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torchvision.utils import save_image

from perceptual_laga.evaluation.labels import find_labels
from perceptual_laga.evaluation.lpips import Lpips
from perceptual_laga.evaluation.report import evaluate
from perceptual_laga.plugin.pipeline import PerceptualPipeline
from perceptual_laga.progress import Progress
from perceptual_laga.scene.run import has_language


def photo_scores(
    pipeline: PerceptualPipeline, with_lpips: bool, pictures: Path | None, with_std: bool
) -> dict[str, Any]:
    """Means over the held-out photos. Each is written beside its render, if there is a folder for `pictures`."""
    model, dataset, lpips = pipeline.model, pipeline.datamanager.eval_dataset, Lpips(pipeline.device)
    scores = defaultdict(list)
    model.get_outputs_for_camera(dataset.cameras[:1])  # The first render loads kernels, and is not timed.
    for index in Progress().track(range(len(dataset)), "Scoring photos"):
        batch = dataset[index]
        if "mask" in batch and not batch["mask"].any():
            continue
        start = time.perf_counter()
        outputs = model.get_outputs_for_camera(dataset.cameras[index : index + 1])
        if pipeline.device.type == "cuda":
            torch.cuda.synchronize()
        scores["fps"].append(1 / (time.perf_counter() - start))
        metrics, images = model.get_image_metrics_and_images(outputs, batch)
        side_by_side = images["img"].permute(2, 0, 1)
        if with_lpips:
            metrics["lpips"] = lpips(*side_by_side.chunk(2, dim=2))
        for name, value in metrics.items():
            scores[name].append(value)
        if pictures is not None:
            save_image(side_by_side, pictures / f"eval_img_{index:04d}.png")
    deviations = {f"{name}_std": statistics.pstdev(values) for name, values in scores.items() if with_std}
    return {name: statistics.fmean(values) for name, values in scores.items()} | deviations


def final_scores(pipeline: PerceptualPipeline) -> dict[str, Any]:
    """What the photos' scores mean, and the queries' scores if the run has language and the capture has labels."""
    data = pipeline.datamanager.get_datapath()
    labels = find_labels(data if data.is_dir() else data.parent) if has_language(pipeline.config.run) else None
    queries = evaluate(pipeline.model.queries.source.scene(), labels).metrics() if labels else {}
    return {"lpips_backbone": Lpips.backbone, "scored_photos": _scored_photos(pipeline)} | queries


def _scored_photos(pipeline: PerceptualPipeline) -> str:
    if pipeline.datamanager.eval_dataset is pipeline.datamanager.train_dataset:
        return "training"
    if getattr(pipeline.config, "splat", None):
        return "unknown: the imported splat may have trained on them"
    return "held out"
