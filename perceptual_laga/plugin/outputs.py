"""Pictures in the form that nerfstudio's viewer and commands take from a model."""

from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from jaxtyping import Float
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.scene_box import OrientedBox
from torch import Tensor

from perceptual_laga.plugin.cameras import from_nerfstudio

if TYPE_CHECKING:
    from perceptual_laga.scene.look import Look

EMPTY_DEPTH = 10.0

Outputs = dict[str, Float[Tensor, "height width channels"]]


def draw(
    look: "Look", camera: Cameras, crop: OrientedBox | None, background: Float[Tensor, "3"], values_as: str = ""
) -> Outputs:
    """Colour, depth and accumulation. The look's values, if it has any, are an output too if `values_as` names it."""
    means, view = look.gaussians.means, from_nerfstudio(camera)
    if not (view.width and view.height):  # The viewer asks for this when its window is a sliver.
        view = replace(view, fx=1.0, fy=1.0, width=max(view.width, 1), height=max(view.height, 1))
    if crop is not None:
        look = look.only(crop.within(means))
    rgb, depth, alpha, values = look.render(view, background.to(means)).permute(1, 2, 0).tensor_split([3, 4, 5], dim=2)
    depth = torch.where(alpha > 0, depth, depth.max() if alpha.any() else EMPTY_DEPTH)
    outputs = {"rgb": rgb, "depth": depth, "accumulation": alpha}
    return outputs | {values_as: values} if values_as and values.numel() else outputs
