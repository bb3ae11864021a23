"""One photo, from its file to the pixels of a pinhole camera."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, Shaped, UInt8
from torch import Tensor

from perceptual_laga.errors import InputError
from perceptual_laga.splat import images
from perceptual_laga.splat.camera import Camera
from perceptual_laga.splat.lens import Lens


@dataclass(frozen=True, eq=False)
class Shot:
    """A photo as a capture lists it, before its file has been looked at."""

    path: Path
    lens: Lens
    world_to_camera: Float[Tensor, "4 4"]
    held_out: bool = False
    mask: Path | None = None


@dataclass(frozen=True, eq=False)
class Pixels:
    """An undistorted photo: contiguous tensors on the CPU. They are shared with the cache, so never write to them."""

    rgb: UInt8[Tensor, "3 height width"]
    """Not multiplied by alpha. Zero where alpha is zero or `keep` is false; what the file has there changes nothing."""
    alpha: UInt8[Tensor, "height width"] | None
    """None if the photo is opaque."""
    keep: Bool[Tensor, "height width"] | None
    """False where the photo's mask says to ignore it. None if it has no mask."""

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in vars(self).values() if tensor is not None)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Pixels":
        return replace(self, **{name: function(plane) for name, plane in vars(self).items() if plane is not None})

    def over(self, background: Float[Tensor, "3"]) -> Float[Tensor, "3 height width"]:
        """Colours from 0 to 1, on the device of the `background` that shows where the photo is transparent."""
        rgb = self.rgb.to(background.device) / 255
        if self.alpha is None:
            return rgb
        return torch.lerp(background[:, None, None], rgb, self.alpha.to(background.device) / 255)


def checked_lens(shot: Shot) -> Lens:
    """The shot's lens at the size that its file really has."""
    lens = shot.lens
    if not shot.world_to_camera.isfinite().all():
        raise InputError(f"{shot.path} has a pose that is not finite, or not a rotation and a position")
    numbers = (lens.fx, lens.fy, lens.cx, lens.cy, *lens.radial, *lens.tangential)
    if not np.isfinite(numbers).all() or min(lens.fx, lens.fy, lens.width, lens.height) <= 0:
        raise InputError(f"{shot.path} has intrinsics that are not finite and positive")
    width, height = size = images.size_of(shot.path, lens)
    if not images.fits(size, lens):
        raise InputError(f"{shot.path} is {width}x{height}, but its camera is {lens.width}x{lens.height}")
    if shot.mask and (found := images.size_of(shot.mask, lens)) != size:
        raise InputError(f"{shot.mask} is {found[0]}x{found[1]}, but the photo that it masks is {width}x{height}")
    lens = lens.resized(width, height)
    with np.errstate(all="ignore"):
        camera = lens.pinhole(shot.world_to_camera)
    if not camera.intrinsics.isfinite().all() or min(camera.fx, camera.fy) <= 0:
        raise InputError(f"{shot.path} has intrinsics or a distortion that no lens has")
    return lens


def decode(shot: Shot, lens: Lens, camera: Camera) -> Pixels:
    photo = images.read_photo(shot.path, lens, 1 if shot.mask else _spare_factor(lens, camera))
    transparent = photo.shape[2] == 4
    if not transparent and shot.mask is None:
        rgb = _bytes(_warp(photo, lens, camera)) if lens.distorted else _resize(photo, camera).contiguous()
        return Pixels(rgb, None, None)
    # Colour is averaged with the weight that each pixel has, so that hidden pixels bleed into no others.
    kept = images.read_mask(shot.mask, lens).astype(np.float32) if shot.mask else np.ones(photo.shape[:2], np.float32)
    weight = kept * photo[..., 3] / 255 if transparent else kept
    sums = torch.cat([_warp(photo[..., channel] * weight, lens, camera) for channel in range(3)])
    (share,), (total,) = _warp(kept, lens, camera), _warp(weight, lens, camera)
    keep = share > 0.5
    alpha = _bytes(255 * total / share.clamp_min(0.5) * keep)
    rgb = _bytes(sums / total.clamp_min(1e-6) * (alpha > 0))
    return Pixels(rgb, alpha if transparent else None, keep if shot.mask else None)


def _spare_factor(lens: Lens, camera: Camera) -> int:
    """How much a JPEG may shrink as it is decoded: by whole blocks, and to no less than twice the final size."""
    spare = min(lens.width / camera.width, lens.height / camera.height) / 2
    return next(
        (factor for factor in (8, 4, 2) if factor <= spare and math.gcd(lens.width, lens.height) % factor == 0), 1
    )


def _warp(photo: Shaped[np.ndarray, "h w *channels"], lens: Lens, camera: Camera) -> Float[Tensor, "channels y x"]:
    if lens.distorted:
        # Bilinear sampling blurs by about a pixel, so it is done at up to twice the final size.
        fine = camera.resized(lens.width, lens.height).within(2 * max(camera.width, camera.height))
        photo = lens.undistort(_resize(photo, fine).float(), fine).permute(1, 2, 0).numpy()
    return _resize(photo, camera)


def _resize(photo: Shaped[np.ndarray, "h w *channels"], to: Camera) -> Shaped[Tensor, "channels height width"]:
    resized = cv2.resize(photo, (to.width, to.height), interpolation=cv2.INTER_AREA)
    return torch.from_numpy(np.atleast_3d(resized)).permute(2, 0, 1)


def _bytes(values: Float[Tensor, "*shape"]) -> UInt8[Tensor, "*shape"]:
    return values.round().clamp(0, 255).byte().contiguous()
