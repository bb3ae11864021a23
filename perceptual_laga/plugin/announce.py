"""What a run says before it starts, and when it has ended."""

import shlex
from typing import TYPE_CHECKING

from perceptual_laga import ranks
from perceptual_laga.plugin.pipeline import LanguagePipelineConfig, PerceptualPipeline

if TYPE_CHECKING:
    from perceptual_laga.perceptual.training import Reconstruction
    from perceptual_laga.plugin.run_config import RunConfig


def start(config: "RunConfig", pipeline: PerceptualPipeline, run: "Reconstruction | None", step: int) -> None:
    views, training = pipeline.datamanager.capture.photos.views, pipeline.datamanager.train_dataset.photos.views
    largest = max((view.camera for view in training), key=lambda camera: camera.width * camera.height)
    where = f"{config.device}" + (f", in {ranks.count()} processes" if ranks.count() > 1 else "")
    print(
        f"{config.method_name} on {where}: {len(training)} photos of up to "
        f"{largest.width}x{largest.height} pixels, and {len(views) - len(training)} held out."
    )
    if run is not None:
        print(run.describe())
    print(f"Starting at step {step}, with {pipeline.model.num_points:,} Gaussians.")


def end(config: "RunConfig", pipeline: PerceptualPipeline, seconds: float) -> None:
    run, file, data = (shlex.quote(str(path)) for path in (config.get_base_dir(), config.file, config.data))
    query = f'perceptual-laga query {run} "a thing to find"'
    add_language = f"ns-train perceptual-laga --data {data} --pipeline.splat {run}"
    print(
        f"\nFinished in {seconds // 60:.0f} min {int(seconds % 60)} s, with {pipeline.model.num_points:,} "
        f"Gaussians. The run is {config.get_base_dir()}\nNext:",
        query if isinstance(config.pipeline, LanguagePipelineConfig) else add_language,
        f"perceptual-laga view {run}",
        f"ns-eval --load-config {file}",
        sep="\n  ",
        flush=True,
    )
