"""Reading and moving a browser tab's camera."""

import time
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float
from nerfstudio.viewer.utils import get_camera
from nerfstudio.viewer.viewer import VISER_NERFSTUDIO_SCALE_RATIO, Viewer
from torch import Tensor
from viser import ClientHandle

from perceptual_laga.plugin.cameras import from_nerfstudio
from perceptual_laga.scene import Scene, Selection
from perceptual_laga.splat.camera import Camera

_HEIGHT = 720
_STEPS, _SECONDS = 12, 0.4


def camera_of(viewer: Viewer, client: ClientHandle) -> Camera:
    state = viewer.get_camera_state(client)
    return from_nerfstudio(get_camera(state, _HEIGHT, max(1, round(_HEIGHT * state.aspect))))


def start_at_a_photo(client: ClientHandle, scene: Scene) -> None:
    """The stock viewer starts at a fixed point, which is usually inside something."""
    photo = scene.views[scene.photo_names[len(scene.views) // 2]].camera
    distance = (scene.gaussians.means.cpu() - photo.position).norm(dim=1).median()
    _move(client, _placement(photo.position, photo.position + distance * photo.world_to_camera[2, :3]))


def fly_to(viewer: Viewer, client: ClientHandle, selection: Selection) -> None:
    """Glides to where the selection fills the tab's view, and makes it the centre of the orbit."""
    framing = selection.framing()
    through_the_tab = replace(camera_of(viewer, client), world_to_camera=framing.photo.world_to_camera)
    start = np.stack([client.camera.position, client.camera.look_at])
    end = _placement(replace(framing, photo=through_the_tab).camera().position, framing.centre)
    for eased in np.sin(np.linspace(0, np.pi / 2, _STEPS + 1)[1:]) ** 2:
        _move(client, start + eased * (end - start))
        time.sleep(_SECONDS / _STEPS)


def _placement(position: Float[Tensor, "3"], target: Float[Tensor, "3"]) -> Float[np.ndarray, "2 3"]:
    """Both points in viser's units. It steps forward, past the thumbnail that hangs in front of a photo's camera."""
    return torch.stack([position.lerp(target, 0.1), target]).double().numpy() * VISER_NERFSTUDIO_SCALE_RATIO


def _move(client: ClientHandle, placement: Float[np.ndarray, "2 3"]) -> None:
    with client.atomic():
        client.camera.position, client.camera.look_at = placement
