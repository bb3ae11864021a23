"""What stock commands load from a run: its photos and its model."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import tyro
from nerfstudio.pipelines.base_pipeline import VanillaPipeline, VanillaPipelineConfig

from perceptual_laga import compute
from perceptual_laga.language.settings import LanguageSettings
from perceptual_laga.plugin.data import CaptureDatamanager, CaptureDatamanagerConfig
from perceptual_laga.plugin.model import PerceptualModel, PerceptualModelConfig
from perceptual_laga.plugin.refusals import reported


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
        from perceptual_laga.plugin import scoring

        final = step is None
        results = scoring.photo_scores(self, final, output_path, get_std) | {"num_gaussians": self.model.num_points}
        return results | scoring.final_scores(self) if final else results
