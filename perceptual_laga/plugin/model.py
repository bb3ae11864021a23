"""Splatfacto's model, rendered by `compute`. It only holds and shows the Gaussians: the core trains them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from jaxtyping import Float
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.models.splatfacto import SH2RGB, SplatfactoModel, SplatfactoModelConfig
from torch import Tensor

from perceptual_laga import compute
from perceptual_laga.perceptual.settings import ReconstructionSettings
from perceptual_laga.plugin.outputs import Outputs, draw
from perceptual_laga.plugin.refusals import refusing
from perceptual_laga.splat.gaussians import Gaussians

SETTINGS = [setting.name for setting in fields(ReconstructionSettings)]
BACKGROUNDS = {"random": (0.1490, 0.1647, 0.2157), "black": (0.0, 0.0, 0.0), "white": (1.0, 1.0, 1.0)}
"""What shows behind a finished splat. After random colours it is the viewer's own, as in splatfacto."""


# Stock commands set eval_num_rays_per_chunk themselves, and it changes no picture.
@refusing({f.name for f in fields(SplatfactoModelConfig)} - {*SETTINGS, "_target", "eval_num_rays_per_chunk"})
@dataclass
class PerceptualModelConfig(ReconstructionSettings, SplatfactoModelConfig):  # type: ignore[misc]
    """Perceptual-GS. Options left at None are planned from the device, the capture and the number of steps."""

    _target: type = field(default_factory=lambda: PerceptualModel)


class PerceptualModel(SplatfactoModel):
    """Empty until it is given Gaussians to `hold`."""

    config: PerceptualModelConfig

    def populate_modules(self) -> None:
        from perceptual_laga.plugin.viewer import Queries  # It loads every later layer, which registering need not.

        # Splatfacto's own would need CUDA, and would download AlexNet into every checkpoint.
        self.gauss_params = torch.nn.ParameterDict({f.name: torch.zeros(0, 3) for f in fields(Gaussians)})
        self.crop_box = None
        self.background_color = torch.tensor(BACKGROUNDS[self.config.background_color])
        self.queries = Queries()

    def hold(self, tensors: Mapping[str, Tensor]) -> None:
        """Takes the six tensors of `Gaussians`, and the logits "sensitivities" if the splat has them."""
        self.gauss_params = torch.nn.ParameterDict({name: tensor.to(self.device) for name, tensor in tensors.items()})

    def load_state_dict(self, state: Mapping[str, Tensor], **_: Any) -> None:  # type: ignore[override]
        prefix = "gauss_params."
        self.hold({name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)})

    @property
    def gaussians(self) -> Gaussians:
        return Gaussians.of(self.gauss_params).map(Tensor.detach)

    # At degree 0 splatfacto stores a logit of the colour instead. Ours is always a harmonic's coefficient.
    @property
    def colors(self) -> Float[Tensor, "n 3"]:
        return SH2RGB(self.features_dc)

    @property
    def shs_0(self) -> Float[Tensor, "n 3"]:
        return self.features_dc

    def get_param_groups(self) -> dict[str, list[torch.nn.Parameter]]:
        return {}

    def get_training_callbacks(self, training_callback_attributes: object) -> list:
        return []

    def get_outputs_for_camera(self, camera: Cameras, obb_box: OrientedBox | None = None) -> Outputs:
        return self.queries.outputs(camera, obb_box, super().get_outputs_for_camera)

    @torch.no_grad()
    def get_outputs(self, camera: Cameras) -> Outputs:  # type: ignore[override]
        """Colour, depth, accumulation and, unless the splat came from another trainer, the sensitivity map."""
        from perceptual_laga.scene.look import Look

        logits, background = self.gauss_params.get("sensitivities"), self.background_color.to(self.device)
        look = Look(self.gaussians, None if logits is None else logits.sigmoid())
        outputs = draw(look, camera, self.crop_box, background, values_as="sensitivity")
        return outputs | {"background": background.expand_as(outputs["rgb"])}

    def get_rgba_image(self, outputs: Outputs, output_name: str = "rgb") -> Float[Tensor, "height width 4"]:
        alpha = outputs["accumulation"]
        rgb = (outputs[output_name] - (1 - alpha) * outputs["background"]) / alpha.clamp_min(1e-6)
        return torch.cat([rgb.clamp(0, 1), alpha], dim=-1)

    def get_image_metrics_and_images(self, outputs: Outputs, batch: Outputs) -> tuple[dict[str, float], Outputs]:
        """PSNR over the pixels that the mask keeps, SSIM as in 3DGS, and the photo beside the render."""
        photo = self.composite_with_background(batch["image"].to(self.device), outputs["background"])
        keep = batch.get("mask", torch.ones(1)).to(photo)
        photo, render = photo * keep, outputs["rgb"] * keep
        error = (photo - render).square().mean() / keep.mean().clamp_min(1e-10)
        image, target = torch.stack([render, photo]).permute(0, 3, 1, 2).contiguous()
        dissimilarity, _ = compute.image_loss(image, target, compute.LossWeights(l1=0, ssim=1, bce=0))
        metrics = {"psnr": -10 * float(error.clamp_min(1e-10).log10()), "ssim": 1 - float(dissimilarity)}
        return metrics, {"img": torch.cat([photo, render], dim=1)}
