"""The pinhole camera that both renderers take."""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Camera:
    """OpenCV's axes: x right, y down, z forward. Pixel (column i, row j) has its centre at (i + 0.5, j + 0.5)."""

    world_to_camera: Float[Tensor, "4 4"]
    """Rigid, float32, on the CPU."""
    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int

    @property
    def position(self) -> Float[Tensor, "3"]:
        return -self.world_to_camera[:3, :3].T @ self.world_to_camera[:3, 3]

    @property
    def intrinsics(self) -> Float[Tensor, "3 3"]:
        return torch.tensor([[self.fx, 0.0, self.cx], [0.0, self.fy, self.cy], [0.0, 0.0, 1.0]])

    def resized(self, width: int, height: int) -> "Camera":
        """The same field of view on another grid of pixels."""
        x, y = width / self.width, height / self.height
        return replace(self, fx=self.fx * x, fy=self.fy * y, cx=self.cx * x, cy=self.cy * y, width=width, height=height)

    def within(self, longest_side: int) -> "Camera":
        """The same field of view, shrunk if need be until neither side exceeds `longest_side`."""
        scale = min(1.0, longest_side / max(self.width, self.height))
        return self.resized(max(1, round(self.width * scale)), max(1, round(self.height * scale)))

    def project(self, points: Float[Tensor, "n 3"]) -> tuple[Float[Tensor, "n 2"], Float[Tensor, "n"]]:
        """The pixel coordinates and depths of world points."""
        pose = self.world_to_camera.to(points)
        local = points @ pose[:3, :3].T + pose[:3, 3]
        return (local @ self.intrinsics.to(points).T)[:, :2] / local[:, 2:], local[:, 2]

    def directions(self, pixels: Float[Tensor, "n 2"]) -> Float[Tensor, "n 3"]:
        """World directions through pixel coordinates, scaled so that `position + depth * direction` has that depth."""
        x, y = (pixels[:, 0] - self.cx) / self.fx, (pixels[:, 1] - self.cy) / self.fy
        return torch.stack([x, y, torch.ones_like(x)], dim=1) @ self.world_to_camera[:3, :3].to(x)
