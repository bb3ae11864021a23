"""The options of `ns-train`, their defaults by device, and the checks that come before any work."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
import tyro
import yaml
from nerfstudio.configs.base_config import LocalWriterConfig, LoggingConfig, MachineConfig, ViewerConfig
from nerfstudio.engine.trainer import TrainerConfig

from perceptual_laga import compute, ranks
from perceptual_laga.errors import InputError
from perceptual_laga.perceptual.settings import default_longest_side
from perceptual_laga.plugin.model import SETTINGS
from perceptual_laga.plugin.pipeline import LanguagePipelineConfig, PerceptualPipelineConfig
from perceptual_laga.plugin.refusals import changes, refusing, reported, unsupported_changes
from perceptual_laga.storage import atomic


@dataclass
class DeviceConfig(MachineConfig):
    """The kind of device, and the seed that fixes the result. torchrun starts a run on several devices."""

    device_type: Literal["auto", "cpu", "cuda"] = "auto"  # type: ignore[assignment]
    """By default CUDA if there is a GPU, or else the CPU."""


def _trainer() -> type:
    from perceptual_laga.plugin.trainer import PerceptualTrainer

    return PerceptualTrainer


@refusing(
    [
        "gradient_accumulation_steps",
        "load_scheduler",
        "log_gradients",
        "mixed_precision",
        "optimizers",
        "prompt",
        "steps_per_eval_batch",
        "use_grad_scaler",
    ]
)
@dataclass
class RunConfig(TrainerConfig):
    """A run of either method."""

    _target: type = field(default_factory=_trainer)
    pipeline: PerceptualPipelineConfig = field(default_factory=PerceptualPipelineConfig)
    machine: DeviceConfig = field(default_factory=DeviceConfig)
    max_num_iterations: int | None = None  # type: ignore[assignment]
    """Reconstruction steps; the schedule follows them. The default depends on the device."""
    steps_per_save: int = 2000
    steps_per_eval_batch: int = 0
    optimizers: dict[str, Any] = field(default_factory=dict)
    vis: Literal[
        "viewer", "none", "wandb", "tensorboard", "comet", "viewer+wandb", "viewer+tensorboard", "viewer+comet"
    ] = "viewer"  # type: ignore[assignment]
    """Where to show the run."""
    # The viewer has no login, so it is not open to the network unless the user says so.
    viewer: ViewerConfig = field(
        default_factory=lambda: ViewerConfig(websocket_host="127.0.0.1", quit_on_train_completion=True)
    )
    logging: LoggingConfig = field(
        default_factory=lambda: LoggingConfig(local_writer=LocalWriterConfig(enable=False), profiler="none")
    )
    started_in: tyro.conf.Suppress[Path | None] = None
    """The working directory, once the run has begun. A config that has one came from a config.yml."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Paths stay as they were typed, so a project can be moved whole. From anywhere else they are made absolute."""
        vars(self).update(state)
        if self.started_in is not None and not self.file.exists():
            self.output_dir = self.started_in / self.output_dir
            self.data = self.pipeline.datamanager.data = self.started_in / state["data"]
            self.pipeline.run = self.started_in / self.pipeline.run
        if self.started_in is not None and isinstance(self.pipeline, LanguagePipelineConfig):
            for model in ("segmenter", "encoder"):
                name = getattr(self.pipeline.language, model)
                if not Path(name).exists() and (self.started_in / name).exists():  # A hub name is in neither place.
                    setattr(self.pipeline.language, model, str(self.started_in / name))

    @property
    def file(self) -> Path:
        return self.get_base_dir() / "config.yml"

    @property
    def device(self) -> torch.device:
        chosen = self.machine.device_type
        return compute.default_device() if chosen == "auto" else torch.device(chosen)

    @property
    def splat(self) -> Path | None:
        return getattr(self.pipeline, "splat", None)

    @property
    def resumes_in_place(self) -> bool:
        return self.started_in is not None and self.file.exists()

    @property
    def resume_command(self) -> str:
        return shlex.join(["ns-train", str(self.method_name), "--load-config", str(self.file)])

    def print_to_terminal(self) -> None:
        """The run prints its plan instead of some hundred options."""

    @reported()
    def save_config(self) -> None:
        """ns-train's last call before it spawns processes. Writing waits until the inputs are known to be good."""
        if self.machine.num_devices * self.machine.num_machines != 1:
            nodes = self.machine.num_machines
            where = "--standalone" if nodes == 1 else f"--nnodes {nodes} --node-rank NODE --master-addr FIRST_NODE"
            raise InputError(
                "Leave out --machine.num-devices and --machine.num-machines, and let torchrun start the processes:\n"
                f"  OMP_NUM_THREADS=CORES_PER_RANK torchrun {where} "
                f"--nproc-per-node {self.machine.num_devices} --no-python ns-train {self.method_name} --data DIR"
            )

    def write(self) -> None:
        self.started_in = Path.cwd()
        with atomic(self.file) as draft:
            draft.write_text(yaml.dump(self), "utf-8")

    def settle(self) -> None:
        """Fills in what config.yml must record to mean the same on any device, and refuses what cannot be done."""
        datamanager = self.pipeline.datamanager
        self.data = datamanager.data = self.data or datamanager.data or datamanager.dataparser.data
        if datamanager.longest_side is None and not getattr(datamanager.dataparser, "downscale_factor", None):
            datamanager.longest_side = default_longest_side(self.device.type)
        self.set_timestamp()
        self.timestamp = ranks.once(lambda: self.timestamp)
        if ranks.index():
            self.vis, self.start_paused = "none", False
        if self.started_in is not None and self.pipeline.run == self.get_base_dir() and not self.file.exists():
            raise InputError(f"The run is no longer in {self.pipeline.run}. Move it back, or give it to --load-dir.")
        self.pipeline.run = self.get_base_dir()
        self._check_options()
        self.check_folder()

    def check_folder(self) -> None:
        """Refuses to write over another run, even one that was shared as its .pt files alone."""
        folder = self.get_base_dir()
        if not self.resumes_in_place and (self.file.exists() or any(folder.glob("*.pt"))):
            carry_on = f", or carry it on:\n  {self.resume_command}" if self.file.exists() else "."
            raise InputError(f"{folder} already holds a run. Choose another --timestamp or --experiment-name{carry_on}")

    def _check_options(self) -> None:
        if changed := unsupported_changes(self):
            raise InputError(f"{self.method_name} does not support {', '.join(changed)}. Leave that out.")
        if self.splat is not None and not self.resumes_in_place:
            idle = changes(self, ("max_num_iterations", "load_dir", "load_checkpoint"), "--")
            if idle := idle + changes(self.pipeline.model, set(SETTINGS) - {"background_color"}, "--pipeline.model."):
                raise InputError(f"--pipeline.splat skips reconstruction. Leave out {', '.join(idle)}.")
        if self.start_paused and not self.is_viewer_enabled():
            raise InputError("--start-paused needs the viewer to resume from. Add --vis viewer.")
