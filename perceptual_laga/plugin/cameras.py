"""nerfstudio's cameras, whose axes are OpenGL's, to and from the core's."""

import torch
from jaxtyping import Float
from nerfstudio.cameras.cameras import Cameras
from torch import Tensor

from perceptual_laga.splat.camera import Camera
from perceptual_laga.splat.view import Frame


def flip_axes(camera_to_world: Float[Tensor, "*batch rows 4"]) -> Float[Tensor, "*batch rows 4"]:
    """From OpenGL's camera axes to OpenCV's, or back."""
    return camera_to_world * camera_to_world.new_tensor([1, -1, -1, 1])


def from_nerfstudio(camera: Cameras) -> Camera:
    """The pinhole part of a single camera."""
    pose = flip_axes(camera.camera_to_worlds.reshape(3, 4).cpu())
    fx, fy, cx, cy = (float(value) for value in (camera.fx, camera.fy, camera.cx, camera.cy))
    return Camera(Frame.identity().world_to_camera(pose), fx, fy, cx, cy, int(camera.width), int(camera.height))


def to_nerfstudio(cameras: list[Camera]) -> Cameras:
    poses = flip_axes(torch.stack([camera.world_to_camera for camera in cameras]).inverse()[:, :3])
    fx, fy, cx, cy = torch.tensor([(camera.fx, camera.fy, camera.cx, camera.cy) for camera in cameras]).float().T
    width, height = torch.tensor([(camera.width, camera.height) for camera in cameras]).T
    return Cameras(poses, fx, fy, cx, cy, width, height)
