"""What stock commands load from a run: its photos, its model, and the scores that `ns-eval` reports."""

import statistics
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import tyro
from nerfstudio.pipelines.base_pipeline import VanillaPipeline, VanillaPipelineConfig
from torchvision.utils import save_image

from perceptual_laga import compute
from perceptual_laga.language.settings import LanguageSettings
from perceptual_laga.plugin.data import CaptureDatamanager, CaptureDatamanagerConfig
from perceptual_laga.plugin.model import PerceptualModel, PerceptualModelConfig
from perceptual_laga.plugin.refusals import reported
from perceptual_laga.progress import Progress


@dataclass
class PerceptualPipelineConfig(VanillaPipelineConfig):
    """Photos to a splat."""

    _target: type = field(default_factory=lambda: PerceptualPipeline)
    datamanager: CaptureDatamanagerConfig = field(default_factory=CaptureDatamanagerConfig)
    model: PerceptualModelConfig = field(default_factory=PerceptualModelConfig)
    run: tyro.conf.Suppress[Path] = Path()
    """The run's folder. The trainer sets it, because stock commands tell a pipeline nothing of where it came from."""

    @reported()
    def setup(self, **kwargs: Any) -> "PerceptualPipeline":
        return super().setup(**kwargs)


@dataclass
class LanguagePipelineConfig(PerceptualPipelineConfig):
    """Photos to a splat that answers text queries."""

    splat: Path | None = None
    """Skip reconstruction and add language to this splat: a 3DGS PLY of this capture, or the folder of a splatfacto,
    perceptual-splatfacto or perceptual-laga run."""
    language: LanguageSettings = field(default_factory=LanguageSettings)


class PerceptualPipeline(VanillaPipeline):
    """Serves both methods: the language field is a file of the run, not a part of the model."""

    config: PerceptualPipelineConfig
    datamanager: CaptureDatamanager
    model: PerceptualModel

    def __init__(self, config: PerceptualPipelineConfig, device: torch.device | str, **kwargs: Any) -> None:
        if kwargs.get("test_mode") != "inference":  # ns-export renders nothing.
            compute.require(torch.device(device))
        super().__init__(config, str(device), **kwargs)
        self.model.queries.attach(config.run, self.device)

    @reported()
    def get_average_eval_image_metrics(
        self, step: int | None = None, output_path: Path | None = None, get_std: bool = False
    ) -> dict[str, Any]:
        """Scores the held-out photos. LPIPS and queries need pretrained models, so they wait until training is over."""
        from perceptual_laga.evaluation.lpips import Lpips

        lpips = Lpips(self.device) if step is None else None
        dataset, scores = self.datamanager.eval_dataset, defaultdict(list)
        self.model.get_outputs_for_camera(dataset.cameras[:1])  # The first render loads kernels, and is not timed.
        for index in Progress().track(range(len(dataset)), "Scoring photos"):
            batch = dataset[index]
            if "mask" in batch and not batch["mask"].any():
                continue
            start = time.perf_counter()
            outputs = self.model.get_outputs_for_camera(dataset.cameras[index : index + 1])
            if self.device.type == "cuda":
                torch.cuda.synchronize()
            scores["fps"].append(1 / (time.perf_counter() - start))
            metrics, images = self.model.get_image_metrics_and_images(outputs, batch)
            side_by_side = images["img"].permute(2, 0, 1)
            if lpips:
                metrics["lpips"] = lpips(*side_by_side.chunk(2, dim=2))
            for name, value in metrics.items():
                scores[name].append(value)
            if output_path is not None:
                save_image(side_by_side, output_path / f"eval_img_{index:04d}.png")
        results: dict[str, Any] = {name: statistics.fmean(values) for name, values in scores.items()}
        if get_std:
            results |= {f"{name}_std": statistics.pstdev(values) for name, values in scores.items()}
        results["num_gaussians"] = self.model.num_points
        if lpips:
            results["lpips_backbone"] = lpips.backbone
            results["scored_photos"] = self._scored_photos()
            results |= self._query_scores()
        return results

    def _scored_photos(self) -> str:
        if self.datamanager.eval_dataset is self.datamanager.train_dataset:
            return "training"
        if getattr(self.config, "splat", None):
            return "unknown: the imported splat may have trained on them"
        return "held out"

    def _query_scores(self) -> dict[str, Any]:
        from perceptual_laga.evaluation.labels import find_labels
        from perceptual_laga.evaluation.report import evaluate
        from perceptual_laga.scene.run import has_language

        data = self.datamanager.get_datapath()
        labels = find_labels(data if data.is_dir() else data.parent) if has_language(self.config.run) else None
        return evaluate(self.model.queries.source.scene(), labels).metrics() if labels else {}
