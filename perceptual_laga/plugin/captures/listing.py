"""What every capture format boils down to, and the choices that are the same for all: the split and the frame."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float64, UInt8
from torch import Tensor

from perceptual_laga.errors import InputError
from perceptual_laga.plugin.cameras import flip_axes
from perceptual_laga.splat.decoding import Shot
from perceptual_laga.splat.lens import Lens
from perceptual_laga.splat.view import Frame

USUAL_INTERVAL = 8
FURTHEST_SCENE = 50
"""In training units: the limit on the seed points' median distance, which binds if the cameras are at one spot."""
LARGEST_COORDINATE = 1e12
"""In the capture's units. A larger one counts as infinite: it is damage, and would overflow float32 once scaled."""


@dataclass(frozen=True, eq=False)
class Entry:
    """A photo and its camera."""

    path: Path
    lens: Lens
    pose: Float64[Tensor, "3 4"]
    """Camera to world, with OpenGL's axes."""
    mask: Path | None = None
    held_out: bool = False

    def shot(self, frame: Frame) -> Shot:
        return Shot(self.path, self.lens, frame.world_to_camera(flip_axes(_rigid(self.pose))), self.held_out, self.mask)


@dataclass(frozen=True, eq=False)
class Seeds:
    """Points on the scene's surfaces, usually from structure from motion."""

    points: Float64[Tensor, "n 3"] = field(default_factory=lambda: torch.zeros(0, 3, dtype=torch.float64))
    colors: UInt8[Tensor, "n 3"] = field(default_factory=lambda: torch.zeros(0, 3, dtype=torch.uint8))

    def finite(self) -> "Seeds":
        rows = (self.points.abs() < LARGEST_COORDINATE).all(dim=1)
        return Seeds(self.points[rows], self.colors[rows])


@dataclass(frozen=True, eq=False)
class Listing:
    """A capture in its own coordinates."""

    entries: list[Entry]
    seeds: Seeds
    splits: Mapping[str, set[Path]]
    """The photos that the capture itself names for "train", "val" or "test"."""

    def split(self, interval: int | None) -> list[Entry]:
        """The photos in use, by name, with every `interval`th held out. None leaves it to the capture."""
        entries = sorted(self.entries, key=lambda entry: entry.path)
        if interval is None and any(self.splits.values()):
            return self._named_split(entries)
        if interval is None:
            interval = USUAL_INTERVAL if len(entries) >= USUAL_INTERVAL else 0
        return [replace(entry, held_out=interval > 0 and i % interval == 0) for i, entry in enumerate(entries)]

    def frame(self) -> Frame:
        """As in nerfstudio: the cameras' mean at the origin, their mean up along z, and all inside the unit cube."""
        from scipy.spatial.transform import Rotation  # Slow to import.

        poses = torch.stack([_rigid(entry.pose) for entry in self.entries])
        poses = poses[poses.isfinite().flatten(1).all(dim=1)]
        if len(poses) == 0:
            return Frame.identity()
        origin, up, z = poses[:, :, 3].mean(dim=0), poses[:, :, 1].mean(dim=0), [0, 0, 1]
        rotation = torch.from_numpy(Rotation.align_vectors(z, up.tolist() if up.norm() > 1e-3 else z)[0].as_matrix())
        reach = float(((poses[:, :, 3] - origin) @ rotation.T).abs().max())
        if len(points := self.seeds.finite().points):
            reach = max(reach, float((points - origin).norm(dim=1).median()) / FURTHEST_SCENE)
        at_one_spot = reach * LARGEST_COORDINATE < 1 + float(origin.abs().max())  # But for rounding.
        return Frame(rotation, origin, 1.0 if at_one_spot else 1 / reach)

    def _named_split(self, entries: list[Entry]) -> list[Entry]:
        posed = {entry.path for entry in entries}
        if unposed := sorted(set().union(*self.splits.values()) - posed):
            listed = "".join(f"\n  {path}" for path in unposed)
            raise InputError(f"The capture's split names photos that have no pose. Take them out of it:{listed}")
        train, val, test = (self.splits.get(name, set()) for name in ("train", "val", "test"))
        train = train or posed - val - test
        held_out = (test or val or posed) - train
        used = train | held_out
        return [replace(entry, held_out=entry.path in held_out) for entry in entries if entry.path in used]


def lens_of(camera: Mapping[str, Any]) -> Lens:
    """From the keys of a transforms.json, which nerfstudio also turns COLMAP's cameras into."""
    model = camera.get("camera_model", "OPENCV").strip().upper()
    if model not in ("SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "OPENCV_FISHEYE"):
        raise unsupported_camera(model)
    named = [camera.get(name, 0) for name in ("k1", "k2", "k3", "k4", "p1", "p2")]
    k1, k2, k3, k4, p1, p2 = map(float, camera.get("distortion_params", named))
    fx, fy, cx, cy = (float(camera[name]) for name in ("fl_x", "fl_y", "cx", "cy"))
    fisheye = "FISHEYE" in model or bool(camera.get("is_fisheye"))  # The latter is Instant NGP's.
    return Lens(fx, fy, cx, cy, int(camera["w"]), int(camera["h"]), (k1, k2, k3, k4), (p1, p2), fisheye)


def unsupported_camera(model: str) -> InputError:
    return InputError(
        f"The capture's camera model is {model!r}, and only perspective and fisheye photos can be used. Pose them with "
        "`ns-process-data images --camera-type perspective` (or `fisheye`); `--camera-type equirectangular` cuts "
        "panoramas into perspective photos."
    )


def nearest_rotation(matrix: Tensor) -> Float64[Tensor, "3 3"]:
    u, _, vt = torch.linalg.svd(matrix.double())
    return u @ vt


def _rigid(pose: Float64[Tensor, "3 4"]) -> Float64[Tensor, "3 4"]:
    """The pose without rounding error or a uniform scale; NaN if it is further than that from being rigid."""
    if (pose.abs() < LARGEST_COORDINATE).all():
        rotation = nearest_rotation(pose[:, :3])
        if torch.allclose(rotation, pose[:, :3] / pose[:, :3].det() ** (1 / 3), atol=0.05):
            return torch.cat([rotation, pose[:, 3:]], dim=1)
    return torch.full_like(pose, torch.nan)
