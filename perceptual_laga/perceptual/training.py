"""The one training step, which nerfstudio's trainer and the benchmarks both call."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from perceptual_laga import compute
from perceptual_laga.perceptual.plan import Plan
from perceptual_laga.perceptual.sensitivity import SensitivityMaps
from perceptual_laga.perceptual.settings import ReconstructionSettings
from perceptual_laga.perceptual.strategy import Observation, PerceptualStrategy, State
from perceptual_laga.splat.gaussians import Gaussians
from perceptual_laga.splat.photos import Photos
from perceptual_laga.storage import Payload


class Reconstruction:
    """Fits `params` to the photos. Their entries are replaced as the number of Gaussians changes.

    All that is random in a step follows from the seed and the step's number, so a resumed run is the unbroken one.
    """

    def __init__(
        self, params: torch.nn.ParameterDict, photos: Photos, settings: ReconstructionSettings, steps: int, seed: int
    ) -> None:
        self.params, self.photos, self.settings, self.seed = params, photos, settings, seed
        self.device = params["means"].device
        self.plan = Plan.of(settings, steps, self.device.type)
        self.maps = SensitivityMaps(photos, settings.enhance_sensitivity, self.device)
        self.strategy = PerceptualStrategy(settings, self.plan, photos, self.maps)
        self.state = self.strategy.initialize_state(params)
        rates = self.plan.rates_at(0, self.state.extent)
        self.optimizers = {name: compute.adam([params[name]], rate, self.device) for name, rate in rates.items()}
        self.steps_done = 0

    @property
    def finished(self) -> bool:
        return self.steps_done >= self.plan.steps

    def step(self) -> Float[Tensor, ""]:
        """Renders one photo's view, moves the Gaussians towards it and densifies if that is due. Returns the loss."""
        step = self.steps_done + 1
        epoch, turn = divmod(self.steps_done, len(self.photos))
        index = int(torch.randperm(len(self.photos), generator=self._generator(0, epoch))[turn])
        full_size, generator = self.photos.views[index].camera, self._generator(1, step)
        camera = self.plan.camera_at(step, full_size)
        pixels, background = self.photos.load(index, camera), self._background(generator)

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
        keep = None if pixels.keep is None else pixels.keep.to(self.device)
        ssim = self.settings.ssim_lambda
        weights = compute.LossWeights((1 - share) * (1 - ssim), (1 - share) * ssim, share)
        if keep is None:
            loss, gradient = compute.image_loss(image, target, weights)
        else:
            loss, gradient = compute.image_loss(image * keep, target * keep, weights)
            gradient *= keep

        self._descend(rendering.image, gradient, step)
        pixel_area = full_size.width * full_size.height / (camera.width * camera.height)
        observation = Observation(rendering, camera, pixel_area, generator)
        self.strategy.step_post_backward(self.params, self.optimizers, self.state, step, observation)
        self.steps_done = step
        return loss

    def _descend(self, image: Tensor, by_image: Tensor, step: int) -> None:
        rates = self.plan.rates_at(step, self.state.extent)
        # Asked for outright, because `backward` would copy each sparse gradient before it stored it.
        gradients = torch.autograd.grad(image, [self.params[name] for name in rates], by_image, allow_unused=True)
        for (name, rate), gradient in zip(rates.items(), gradients, strict=True):
            self.params[name].grad, self.optimizers[name].param_groups[0]["lr"] = gradient, rate
            self.optimizers[name].step()
            self.params[name].grad = None

    def _generator(self, stream: int, number: int) -> torch.Generator:
        mixed = np.random.SeedSequence([self.seed % 2**64, stream, number]).generate_state(1)
        return torch.Generator().manual_seed(int(mixed[0]))

    def _background(self, generator: torch.Generator) -> Float[Tensor, "3"]:
        if self.settings.background_color == "random":
            return torch.rand(3, generator=generator).to(self.device)
        return torch.full((3,), float(self.settings.background_color == "white"), device=self.device)

    def state_dict(self) -> Payload:
        """All but `params`, as tensors and plain values."""
        moments = {name: optimizer.state_dict()["state"] for name, optimizer in self.optimizers.items()}
        return {"steps_done": self.steps_done, "moments": moments, "strategy": dict(vars(self.state))}

    def load_state_dict(self, stored: Payload) -> None:
        self.steps_done = stored["steps_done"]
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(optimizer.state_dict() | {"state": stored["moments"][name]})
        moved = {key: value.to(self.device) for key, value in stored["strategy"].items() if torch.is_tensor(value)}
        self.state = State(**stored["strategy"] | moved)
