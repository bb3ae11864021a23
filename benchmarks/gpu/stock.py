"""splatfacto without nerfstudio: gsplat's own `rasterization` and `DefaultStrategy`, with its settings and loss."""

from dataclasses import replace

import gsplat
import torch
from pytorch_msssim import SSIM
from torch.nn import functional

from perceptual_laga.perceptual.seeding import seed_parameters
from perceptual_laga.perceptual.settings import ReconstructionSettings
from perceptual_laga.splat.capture import Capture

STEPS, SH_DEGREE_INTERVAL, DOWNSCALES, RESOLUTION_SCHEDULE, SSIM_LAMBDA = 30_000, 1000, 2, 3000, 0.2
RATES = {
    "means": 1.6e-4,
    "features_dc": 0.0025,
    "features_rest": 0.0025 / 20,
    "opacities": 0.05,
    "scales": 0.005,
    "quats": 0.001,
}
LAST_MEANS_RATE = 1.6e-6
STRATEGY = gsplat.DefaultStrategy(
    prune_opa=0.1, grow_grad2d=0.0008, prune_scale3d=0.5, refine_scale2d_stop_iter=4000, absgrad=True
)


class Splatfacto:
    """Leaves out nerfstudio's logging and camera handling, so it is somewhat faster than `ns-train splatfacto`."""

    def __init__(self, capture: Capture, device: torch.device, seed: int) -> None:
        torch.manual_seed(seed)
        seeds = seed_parameters(capture, ReconstructionSettings(initial_scale=1, initial_opacity=0.1), device, seed)
        seeds["quats"] = functional.normalize(torch.randn_like(seeds["quats"]))
        self.params = torch.nn.ParameterDict({name: seeds[name] for name in RATES})
        self.optimizers = {name: torch.optim.Adam([self.params[name]], RATES[name], eps=1e-15) for name in RATES}
        photos = capture.photos.training()
        self.strategy = replace(STRATEGY, pause_refine_after_reset=len(photos) + STRATEGY.refine_every)
        self.state, self.steps_done = self.strategy.initialize_state(), 0
        cameras = [view.camera for view in photos.views]
        self._poses = torch.stack([camera.world_to_camera for camera in cameras]).to(device)
        self._intrinsics = torch.stack([camera.intrinsics for camera in cameras]).to(device)
        self._photos = [photos.load(index).rgb.to(device) for index in range(len(photos))]
        self._unseen: list[int] = []
        self._ssim = SSIM(data_range=1.0, channel=3).to(device)
        self._ssim.win = self._ssim.win.to(device)  # It is no buffer, and would be copied at every step.

    def step(self) -> None:
        step, params = self.steps_done, self.params
        self._unseen = self._unseen or torch.randperm(len(self._photos)).tolist()
        index, shrink = self._unseen.pop(), 2 ** max(0, DOWNSCALES - step // RESOLUTION_SCHEDULE)
        target, intrinsics = functional.avg_pool2d(self._photos[index][None] / 255, shrink), self._intrinsics[index]
        colors, alpha, info = gsplat.rasterization(
            params["means"],
            params["quats"],
            params["scales"].exp(),
            params["opacities"][:, 0].sigmoid(),
            torch.cat([params["features_dc"][:, None], params["features_rest"]], dim=1),
            self._poses[index, None],
            torch.cat([intrinsics[:2] / shrink, intrinsics[2:]])[None],
            width=target.shape[3],
            height=target.shape[2],
            sh_degree=min(3, step // SH_DEGREE_INTERVAL),
            packed=False,
            absgrad=True,
        )
        self.strategy.step_pre_backward(params, self.optimizers, self.state, step, info)
        image = (colors + (1 - alpha) * torch.rand(3, device=alpha.device)).clamp(0, 1).permute(0, 3, 1, 2)
        torch.lerp(functional.l1_loss(image, target), 1 - self._ssim(target, image), SSIM_LAMBDA).backward()
        decay = (LAST_MEANS_RATE / RATES["means"]) ** min(1, step / STEPS)
        self.optimizers["means"].param_groups[0]["lr"] = RATES["means"] * decay
        for optimizer in self.optimizers.values():
            optimizer.step()
            optimizer.zero_grad()
        self.strategy.step_post_backward(params, self.optimizers, self.state, step, info)
        self.steps_done += 1
