"""The one training step, which nerfstudio's trainer and the benchmarks both call."""

from functools import partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from perceptual_laga import compute, ranks
from perceptual_laga.perceptual.plan import Plan
from perceptual_laga.perceptual.sensitivity import SensitivityMaps
from perceptual_laga.perceptual.settings import ReconstructionSettings
from perceptual_laga.perceptual.statistics import Observation, Statistics
from perceptual_laga.perceptual.strategy import PerceptualStrategy, State
from perceptual_laga.splat.camera import Camera
from perceptual_laga.splat.gaussians import Gaussians
from perceptual_laga.splat.photos import Photos
from perceptual_laga.storage import Payload

_READ_AHEAD = 8
"""In steps. A GPU takes several in the time that one thread decodes a photo."""


class Reconstruction:
    """Fits `params` to the photos. Their entries are replaced as the number of Gaussians changes.

    A step is one photo seen. Several ranks each take the next one and move together, so the schedule and a checkpoint
    mean the same for any number of them. All that is random follows from the seed and the step's number, so a resumed
    run is the unbroken one.
    """

    def __init__(
        self, params: torch.nn.ParameterDict, photos: Photos, settings: ReconstructionSettings, steps: int, seed: int
    ) -> None:
        self.params, self.photos, self.settings, self.seed = params, photos, settings, seed
        self.device = params["means"].device
        for parameter in params.values():
            ranks.agreed(parameter.data)
        self.plan = Plan.of(settings, steps, self.device.type, len(photos))
        self.maps = SensitivityMaps(photos, settings, self.device)
        self.strategy = PerceptualStrategy(settings, self.plan, photos, self.maps)
        self.state = self.strategy.initialize_state(params)
        rates = self.plan.rates_at(0, self.state.extent)
        self.optimizers = {name: compute.adam([params[name]], rate, self.device) for name, rate in rates.items()}
        self.steps_done = self._contained_earlier = 0

    @property
    def finished(self) -> bool:
        return self.steps_done >= self.plan.steps

    @property
    def contained(self) -> int:
        """How often a parameter's gradient held values that were not finite, which were taken as zero."""
        return self._contained_earlier + sum(int(optimizer.contained) for optimizer in self.optimizers.values())

    def describe(self) -> str:
        return self.plan.describe()

    def step(self) -> Float[Tensor, ""]:
        """Renders one photo's view, moves the Gaussians towards it and densifies if that is due. Returns the loss."""
        step, generator = self.steps_done + 1, self.generator(1, self.steps_done + 1)
        self.photos.prefetch(*self._view_at(step + _READ_AHEAD * ranks.count()))
        index, camera = self._view_at(step)
        pixels = self.photos.load(index, camera).map(partial(compute.upload, device=self.device))
        background = self.background(generator)

        # Dual-branch rendering: sensitivity is a fourth channel of the same pass.
        share = self.settings.sensitivity_lambda if step <= self.plan.refine_until else 0.0
        rendering = compute.render(
            Gaussians.of(self.params),
            camera,
            extra=self.params["sensitivities"].sigmoid() if share else None,
            sh_degree=self.plan.sh_degree_at(step),
            background=background,
        )
        image, target = rendering.image.detach(), pixels.over(background)
        if share:
            target = torch.cat([target, self.maps.at(index, camera)[None]])
        if pixels.keep is None:
            loss, gradient = compute.image_loss(image, target, self.loss_weights(share))
        else:
            loss, gradient = compute.image_loss(image * pixels.keep, target * pixels.keep, self.loss_weights(share))
            gradient *= pixels.keep

        self.descend(rendering.image, gradient)
        full_size = self.photos.views[index].camera
        pixel_area = full_size.width * full_size.height / (camera.width * camera.height)
        observation = Observation(rendering, camera, pixel_area, generator)
        self.strategy.step_post_backward(self.params, self.optimizers, self.state, step, observation)
        self.steps_done = min(self.steps_done + ranks.count(), self.plan.steps)
        return loss

    def loss_weights(self, sensitivity_share: float) -> compute.LossWeights:
        color, ssim = 1 - sensitivity_share, self.settings.ssim_lambda
        return compute.LossWeights(color * (1 - ssim), color * ssim, sensitivity_share)

    def descend(self, image: Tensor, by_image: Tensor) -> None:
        """One step of Adam, on the gradients of all ranks' images."""
        rates = self.plan.rates_at(self.steps_done + 1, self.state.extent)
        # Asked for outright, because `backward` would copy each sparse gradient before it stored it.
        gradients = torch.autograd.grad(image, [self.params[name] for name in rates], by_image, allow_unused=True)
        # All are exchanged before any is used, so that the loss of a rank never leaves half a step.
        means = ranks.means({name: each for name, each in zip(rates, gradients, strict=True) if each is not None})
        # A batch moves as far as its photos would have one by one, and forgets as fast (Zhao et al., Grendel).
        gain, betas = ranks.count() ** 0.5, self._betas
        for name, gradient in means.items():
            self.params[name].grad = gradient
            self.optimizers[name].param_groups[0].update(lr=rates[name] * gain, betas=betas)
            self.optimizers[name].step()
            self.params[name].grad = None

    @property
    def _betas(self) -> tuple[float, ...]:
        return tuple(beta ** ranks.count() for beta in self.plan.betas)

    def generator(self, stream: int, number: int) -> torch.Generator:
        """The same on every rank."""
        mixed = np.random.SeedSequence([self.seed % 2**64, stream, number]).generate_state(1)
        return torch.Generator().manual_seed(int(mixed[0]))

    def background(self, generator: torch.Generator) -> Float[Tensor, "3"]:
        if self.settings.background_color == "random":
            return compute.upload(torch.rand(ranks.count(), 3, generator=generator)[ranks.index()], self.device)
        return torch.full((3,), float(self.settings.background_color == "white"), device=self.device)

    def _view_at(self, step: int) -> tuple[int, Camera]:
        """This rank's photo, when the first rank is at `step`."""
        epoch, turn = divmod(step - 1 + ranks.index(), len(self.photos))
        index = int(torch.randperm(len(self.photos), generator=self.generator(0, epoch))[turn])
        return index, self.plan.camera_at(step, self.photos.views[index].camera)

    def state_dict(self) -> Payload:
        """All but `params`, as tensors and plain values. Every rank must ask for it."""
        return {
            "steps_done": self.steps_done,
            "contained": self.contained,
            "moments": {name: optimizer.state_dict()["state"] for name, optimizer in self.optimizers.items()},
            "beta": self.optimizers["means"].param_groups[0]["betas"][1],
            "extent": self.state.extent,
            "sparse_seeds": self.state.sparse_seeds,
            "statistics": vars(self.state.statistics.of_all_ranks()),
        }

    def load_state_dict(self, stored: Payload) -> None:
        self.steps_done, self._contained_earlier = stored["steps_done"], stored["contained"]
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(optimizer.state_dict() | {"state": stored["moments"][name]})
            optimizer.param_groups[0]["betas"] = self._betas
            # Other ranks or another length of run change Adam's beta, and with it the bias that Adam corrects for.
            for state in filter(None, optimizer.state.values()):
                taken = float(state["step"])
                state["exp_avg_sq"] = state["exp_avg_sq"] * (
                    (1 - self._betas[1] ** taken) / (1 - stored["beta"] ** taken)
                )
        # They will be added up over the ranks again, so one rank holds them.
        held = {name: tensor.to(self.device) * (ranks.index() == 0) for name, tensor in stored["statistics"].items()}
        self.state = State(stored["extent"], stored["sparse_seeds"], Statistics(**held))
