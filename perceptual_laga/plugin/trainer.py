"""The run itself: the core's stages in order, with nerfstudio's viewer and loggers beside them."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import torch
from nerfstudio.engine.optimizers import Optimizers
from nerfstudio.engine.trainer import Trainer
from nerfstudio.utils import writer
from nerfstudio.utils.misc import step_check
from nerfstudio.utils.rich_utils import CONSOLE

from perceptual_laga import ranks
from perceptual_laga.errors import InputError
from perceptual_laga.perceptual.settings import default_steps
from perceptual_laga.plugin import announce
from perceptual_laga.plugin.checkpoint import Checkpoint, find_checkpoint
from perceptual_laga.plugin.data import Thumbnails
from perceptual_laga.plugin.interruption import Interruption
from perceptual_laga.plugin.model import SETTINGS
from perceptual_laga.plugin.pipeline import LanguagePipelineConfig, PerceptualPipeline
from perceptual_laga.plugin.refusals import reported
from perceptual_laga.progress import Progress
from perceptual_laga.storage import clear_drafts, digest

if TYPE_CHECKING:
    from perceptual_laga.language.stage import LanguageStage
    from perceptual_laga.perceptual.training import Reconstruction
    from perceptual_laga.plugin.run_config import RunConfig


class PerceptualTrainer(Trainer):
    """Reconstructs a splat or takes one over, saves it, and for perceptual-laga adds language.

    Under torchrun every rank runs all of it, and the first alone writes, prints and serves the viewer.
    """

    config: "RunConfig"
    pipeline: PerceptualPipeline

    @reported()
    def __init__(self, config: "RunConfig", local_rank: int = 0, world_size: int = 1) -> None:
        ranks.join(config.device)
        CONSOLE.quiet |= ranks.index() > 0
        config.settle()
        super().__init__(config, local_rank, world_size)
        self.device = str(config.device)
        self.stop_training = False
        self._interruption, self._progress = Interruption(), Progress()
        self._reconstruction: Reconstruction | None = None
        self._language: LanguageStage | None = None

    def setup(self, test_mode: Literal["test", "val", "inference"] = "val") -> None:
        with self._ending_plainly():
            super().setup(test_mode)

    def setup_optimizers(self) -> Optimizers:
        """Called once the capture is read, before the viewer starts. The core owns its optimisers."""
        checkpoint = self._earlier_checkpoint()
        if checkpoint is not None:
            self._resume(checkpoint)
        elif self.config.splat is not None:
            self._take_over(self.config.splat)
        else:
            self._start()
        if isinstance(self.config.pipeline, LanguagePipelineConfig):
            from perceptual_laga.language.stage import LanguageStage

            self._language = LanguageStage(self.config.pipeline.language, self.config.device)
            self.pipeline.model.queries.attach(self.base_dir, self.config.device, self._progress)
        self.base_dir.mkdir(parents=True, exist_ok=True)
        return Optimizers({}, {})

    def train(self) -> None:
        with self._ending_plainly():
            start = time.monotonic()
            with self._interruption.defer():
                self._begin()
            self._init_viewer_state()
            with self._interruption.defer():
                self._reconstruct()
            self._finish()
            self.training_state = "completed"
            if ranks.index() == 0:
                announce.end(self.config, self.pipeline, time.monotonic() - start)
            ranks.leave()
            # Someone who is watching has waited for this moment to ask a question.
            watched = self.viewer_state is not None and self.viewer_state.render_statemachines
            if watched or not self.config.viewer.quit_on_train_completion:
                with contextlib.suppress(KeyboardInterrupt):
                    self._train_complete_viewer()
        self.shutdown()

    def save_checkpoint(self, step: int) -> None:
        checkpoint = self._checkpoint()
        if ranks.index() == 0:
            checkpoint.save(self.checkpoint_dir, self.config.save_only_latest_checkpoint)

    def _checkpoint(self) -> Checkpoint:
        """Every rank has a share in it."""
        state = self._reconstruction.state_dict() if self._reconstruction else None
        steps, gaussians = self.config.max_num_iterations or 0, self.pipeline.state_dict()
        settings = {name: getattr(self.config.pipeline.model, name) for name in SETTINGS}
        return Checkpoint(self.step, steps, gaussians, state, settings, self._capture_digest())

    def _begin(self) -> None:
        """Says what is planned, and leaves a folder that can be resumed."""
        checkpoint = self._checkpoint()
        if ranks.index():
            self.config.started_in = Path.cwd()  # As `write` notes on the first rank.
            return
        announce.start(self.config, self.pipeline, self._reconstruction, self.step)
        print(*getattr(self.viewer_state, "viewer_info", ()), sep="\n", flush=True)
        self.config.check_folder()  # Another run may have taken it while this one read its capture.
        clear_drafts(self.base_dir)
        if not self.config.resumes_in_place:
            checkpoint.save(self.checkpoint_dir, self.config.save_only_latest_checkpoint)
            outputs = self.pipeline.datamanager.train_dataparser_outputs
            outputs.save_dataparser_transform(self.base_dir / "dataparser_transforms.json")
        self.config.write()

    def _load_checkpoint(self) -> None:
        """Done by `setup_optimizers`: nerfstudio's order would leave the optimisers with stale parameters."""

    def _init_viewer_state(self) -> None:
        if self.viewer_state is not None:
            capture = self.pipeline.datamanager.capture
            self.viewer_state.init_scene(Thumbnails(capture.photos.training(), capture.frame), self.training_state)

    def _check_viewer_warnings(self) -> None:
        """There is nothing to warn of."""

    def _earlier_checkpoint(self) -> Checkpoint | None:
        config = self.config
        if config.resumes_in_place:
            return Checkpoint.load(find_checkpoint(self.checkpoint_dir))
        if config.load_dir is not None:
            return Checkpoint.load(find_checkpoint(config.load_dir, config.load_step))
        return Checkpoint.load(config.load_checkpoint) if config.load_checkpoint is not None else None

    def _start(self) -> None:
        from perceptual_laga.perceptual.seeding import seed_parameters

        config, capture = self.config, self.pipeline.datamanager.capture
        seeds = seed_parameters(capture, config.pipeline.model, config.device, config.machine.seed)
        self.pipeline.model.hold(dict(seeds.items()))
        steps = config.max_num_iterations
        self._reconstruction = self._plan(default_steps(config.device.type) if steps is None else steps)

    def _resume(self, checkpoint: Checkpoint) -> None:
        if checkpoint.capture != self._capture_digest():
            raise InputError(f"The checkpoint is of other photos or poses than {self.config.data}. Check --data.")
        model, former = self.config.pipeline.model, checkpoint.former_defaults
        vars(model).update(
            {name: former[name] for name in former if getattr(model, name) == getattr(type(model), name)}
        )
        was = checkpoint.settings | former
        if changed := [name for name, value in was.items() if getattr(model, name) != value]:
            options = " ".join(f"--pipeline.model.{name.replace('_', '-')} {was[name]}" for name in changed)
            raise InputError(f"The checkpoint was made with {options}. Pass the same to carry it on.")
        steps = self.config.max_num_iterations or checkpoint.steps
        if steps < checkpoint.step:
            raise InputError(f"--max-num-iterations counts from the start, and {checkpoint.step} steps are done.")
        self.pipeline.load_pipeline(checkpoint.pipeline, checkpoint.step)
        self.step = checkpoint.step
        if checkpoint.reconstruction is not None:
            self._reconstruction = self._plan(steps)
            self._reconstruction.load_state_dict(checkpoint.reconstruction)

    def _take_over(self, source: Path) -> None:
        from perceptual_laga.plugin.existing import read_splat

        config, datamanager = self.config, self.pipeline.datamanager
        gaussians = read_splat(source, datamanager.capture, datamanager.get_datapath(), config.device)
        config.pipeline.model.sh_degree = gaussians.sh_degree  # ns-export goes by this.
        self.pipeline.model.hold(gaussians.tensors())

    def _plan(self, steps: int) -> "Reconstruction":
        from perceptual_laga.perceptual.coregularization import reconstruction

        self.config.max_num_iterations = steps
        model, photos = self.pipeline.model, self.pipeline.datamanager.train_dataset.photos
        return reconstruction(model.gauss_params, photos, model.config, steps, self.config.machine.seed)

    def _capture_digest(self) -> str:
        """The scale stands for the poses. It is rounded, so that another machine's arithmetic gives the same."""
        datamanager = self.pipeline.datamanager
        names = [view.name for view in datamanager.train_dataset.photos.views]
        return digest(names, f"{datamanager.capture.frame.scale:.3g}")

    def _reconstruct(self) -> None:
        """Steps until the plan ends or the run is told to stop, and leaves a checkpoint either way."""
        if (reconstruction := self._reconstruction) is None:
            return
        saved, rank = self.step, ranks.index()
        steps = range(self.step, reconstruction.plan.steps, ranks.count())
        try:
            for _ in self._progress.track(steps, "Reconstructing"):
                if self._told_to_stop():
                    break
                start = time.perf_counter()
                with self.train_lock:
                    loss = reconstruction.step()
                taken, self.step = range(self.step + 1, reconstruction.steps_done + 1), reconstruction.steps_done
                self._show(loss, taken, time.perf_counter() - start)
                if any(step_check(step, self.config.steps_per_save) for step in taken):
                    self.save_checkpoint(self.step)
                    saved = self.step
            if saved != self.step:
                self.save_checkpoint(self.step)
        except ranks.RankLostError:
            # Each rank holds the whole splat. Two on each machine outlast the loss of any one rank or machine.
            if int(os.environ["LOCAL_RANK"]) < 2 and self.config.resumes_in_place and saved != self.step:
                with contextlib.suppress(OSError):  # Said first, because NCCL may hold the save for ever.
                    print(f"Rank {rank} has lost another, and saves step {self.step}.", file=sys.stderr, flush=True)
                self.save_checkpoint(self.step)
            raise
        if not reconstruction.finished:
            raise KeyboardInterrupt
        if reconstruction.contained and rank == 0:
            print(f"{reconstruction.contained:,} gradients held values that were not finite. Those were taken as zero.")
        self._reconstruction = None  # The language stage can use the optimisers' memory.

    def _told_to_stop(self) -> bool:
        """Waits while the viewer has paused the run. If one rank is told to stop, all do."""
        while True:
            wishes = [bool(self._interruption.signal) or self.stop_training, self.training_state == "paused"]
            stop, pause = ranks.largest(torch.tensor(wishes, dtype=torch.int)).tolist()
            if stop or not pause:
                return bool(stop)
            time.sleep(0.01)

    def _show(self, loss: torch.Tensor, steps: range, seconds: float) -> None:
        """Feeds the viewer and the loggers. With neither at work, it never waits for the device."""
        rays = self.pipeline.datamanager.get_train_rays_per_batch()
        writer.put_time(writer.EventName.ITER_TRAIN_TIME, seconds, self.step, update_eta=True)
        writer.put_time(writer.EventName.TRAIN_RAYS_PER_SEC, rays / seconds, self.step)
        if self.viewer_state is not None and self.viewer_state.render_statemachines:
            self._update_viewer_state(self.step)
            time.sleep(0.001)  # Python's locks are not fair: without this, a waiting render may never get its turn.
        for step in steps if writer.EVENT_WRITERS else ():
            if step_check(step, self.config.logging.steps_per_log):
                writer.put_scalar("Train Loss", float(loss), step)
                writer.put_scalar("Train Metrics Dict/gaussian_count", self.pipeline.model.num_points, step)
            with self.train_lock:
                self.eval_iteration(step)
        writer.write_out_storage()

    def _finish(self) -> None:
        """Makes the folder enough for `Scene.load`."""
        from perceptual_laga.scene.run import has_language, save_language, save_splat

        gaussians, capture = self.pipeline.model.gaussians, self.pipeline.datamanager.capture
        if ranks.index() == 0:
            save_splat(self.base_dir, gaussians, capture.photos.views, capture.frame)
        if self._language is not None and not ranks.once(lambda: has_language(self.base_dir)):
            capture.photos.forget()  # The models need the memory, and only a few photos.
            field = self._language.build(gaussians, capture.photos.training(), self.config.machine.seed, self._progress)
            if ranks.index() == 0:
                save_language(self.base_dir, field)

    @contextlib.contextmanager
    def _ending_plainly(self) -> Iterator[None]:
        """Bad input, a full disk and a signal each end the command with a message and a status, not a traceback."""
        with reported(), self._interruption.watch():
            try:
                yield
            except KeyboardInterrupt:
                where = f" at step {self.step}" if self.step else ""  # A resumed run may not know its step yet.
                print(f"Stopped{where}.{self._how_to_resume()}", file=sys.stderr)
                sys.exit(128 + (self._interruption.signal or signal.SIGINT))
            except (InputError, OSError) as error:
                raise InputError(f"{error}{self._how_to_resume() if self.step else ''}") from error

    def _how_to_resume(self) -> str:
        launcher = " (after `torchrun ... --no-python`, for several ranks)" if "RANK" in os.environ else ""
        return f"\nTo carry on{launcher}:\n  {self.config.resume_command}" if self.config.resumes_in_place else ""
