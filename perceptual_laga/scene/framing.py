"""Cameras that look at a thing from where the photos saw it. Everything here is in the training frame."""

import math
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize

from perceptual_laga.errors import InputError
from perceptual_laga.splat.camera import Camera

_MARGIN = 1.6
_CLOSEST = 0.35
"""Of the photo's distance. From much closer, a splat is a blur."""
_WIDEST = 0.6
"""Of the photo's focal length. What the photo cannot hold gets a wider lens, because there may be a wall behind it."""
_WIDEST_GAP = math.radians(100)
"""Photos that leave no wider gap go all the way round."""
_LEAST_SWING = math.radians(10)


def up_of(cameras: list[Camera]) -> Float[Tensor, "3"]:
    """The mean of the cameras' up directions."""
    return normalize(-torch.stack([camera.world_to_camera[1, :3] for camera in cameras]).sum(dim=0), dim=0)


def aimed(position: Float[Tensor, "3"], target: Float[Tensor, "3"], up: Float[Tensor, "3"]) -> Float[Tensor, "4 4"]:
    """The pose, with OpenCV's axes, of an upright camera at `position` that faces `target`."""
    if (position == target).all():
        raise InputError("A camera cannot look at its own position. Give a target that lies elsewhere.")
    forward = normalize(target - position, dim=0)
    right = forward.cross(up, dim=0)
    if right.norm() < 1e-4:  # Looking straight up or down, any side may be the top.
        right = forward.cross(torch.eye(3).to(up)[forward.abs().argmin()], dim=0)
    right = normalize(right, dim=0)
    pose = torch.eye(4).to(position)
    pose[:3] = torch.stack([right, forward.cross(right, dim=0), forward, position], dim=1)
    return pose


@dataclass(frozen=True, eq=False)
class Framing:
    """A ball to keep in view, and the photo whose lens and side to see it from."""

    centre: Float[Tensor, "3"]
    radius: float
    photo: Camera
    cameras: list[Camera]
    """Those of all the photos."""

    def camera(self, turn: float = 0.0) -> Camera:
        """The photo's camera, aimed at the ball, moved in to frame it, and turned about it by an angle in radians."""
        photo, up = self.photo, up_of(self.cameras)
        away = photo.position - self.centre
        fitting = _MARGIN * self.radius * 2 * max(photo.fx / photo.width, photo.fy / photo.height)
        zoom = float((_MARGIN * away.norm() / fitting).clamp(_WIDEST, 1))
        away = away * (fitting / away.norm()).clamp(_CLOSEST, 1)
        level = away - up * (away @ up)
        away = away + level * (math.cos(turn) - 1) + up.cross(level, dim=0) * math.sin(turn)
        pose = aimed(self.centre + away, self.centre, up)
        fx, fy, cx, cy = zoom * photo.fx, zoom * photo.fy, photo.width / 2, photo.height / 2
        return replace(photo, world_to_camera=pose.inverse(), fx=fx, fy=fy, cx=cx, cy=cy)

    def orbit(self, frames: int) -> list[Camera]:
        """A loop: all the way round if the photos go there, and otherwise to and fro over the side that they saw."""
        up = up_of(self.cameras)
        across = up.cross(self.photo.position - self.centre, dim=0)
        offsets = torch.stack([camera.position for camera in self.cameras]) - self.centre
        turns = torch.atan2(offsets @ across, offsets @ across.cross(up, dim=0)).sort().values
        gap, before = turns.diff(append=turns[:1] + math.tau).max(0)
        phases = [math.tau * frame / frames for frame in range(frames)]
        if gap < _WIDEST_GAP:
            return [self.camera(phase) for phase in phases]
        middle = float(turns[before] + gap / 2) + math.pi
        swing = max(math.pi - float(gap) / 2, _LEAST_SWING)
        return [self.camera(middle + swing * math.sin(phase)) for phase in phases]
