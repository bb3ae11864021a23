"""Where each photo was taken from, and how the training frame lies in the capture's own coordinates."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Float64
from torch import Tensor

from perceptual_laga.splat.camera import Camera
from perceptual_laga.splat.lens import Lens
from perceptual_laga.storage import Payload


@dataclass(frozen=True, eq=False)
class View:
    """All that is known of a photo but its pixels."""

    name: str
    """The photo's path below the photos' common folder: "02.jpg", "cam0/1.png"."""
    camera: Camera
    """Of the undistorted photo at training size, in the training frame."""
    lens: Lens
    """Of the file on disk."""
    held_out: bool

    def to_payload(self) -> Payload:
        return vars(self) | {"camera": dict(vars(self.camera)), "lens": dict(vars(self.lens))}

    @classmethod
    def from_payload(cls, payload: Payload) -> "View":
        return cls(payload["name"], Camera(**payload["camera"]), Lens(**payload["lens"]), payload["held_out"])


@dataclass(frozen=True, eq=False)
class Frame:
    """The similarity `training = scale * rotation @ (capture - origin)`.

    It is float64 because a geo-referenced capture lies further from zero than float32 can resolve.
    """

    rotation: Float64[Tensor, "3 3"]
    origin: Float64[Tensor, "3"]
    """The training frame's origin, in the capture's coordinates."""
    scale: float

    @classmethod
    def identity(cls) -> "Frame":
        return cls(torch.eye(3, dtype=torch.float64), torch.zeros(3, dtype=torch.float64), 1.0)

    def to_training(self, points: Float[Tensor, "*batch 3"]) -> Float64[Tensor, "*batch 3"]:
        return self.scale * (points.double() - self.origin.to(points.device)) @ self.rotation.to(points.device).T

    def to_capture(self, points: Float[Tensor, "*batch 3"]) -> Float64[Tensor, "*batch 3"]:
        return points.double() @ self.rotation.to(points.device) / self.scale + self.origin.to(points.device)

    def world_to_camera(self, camera_to_capture: Float[Tensor, "4 4"]) -> Float[Tensor, "4 4"]:
        """A `Camera`'s matrix, from a pose with OpenCV's axes in the capture's coordinates."""
        matrix = torch.eye(4, dtype=torch.float64)
        matrix[:3, :3] = (self.rotation @ camera_to_capture[:3, :3].double()).T
        matrix[:3, 3] = -matrix[:3, :3] @ self.to_training(camera_to_capture[:3, 3])
        return matrix.float()

    def to_payload(self) -> Payload:
        return dict(vars(self))

    @classmethod
    def from_payload(cls, payload: Payload) -> "Frame":
        return cls(**payload)
