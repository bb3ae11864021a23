"""A capture's photos: checked once, then read on demand, undistorted and shrunk."""

import contextlib
import ctypes
import hashlib
import itertools
import math
import os
import platform
import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
import torch
from cachetools import LRUCache
from jaxtyping import Bool, Float, Shaped, UInt8
from torch import Tensor

from perceptual_laga import slices, storage
from perceptual_laga.errors import InputError
from perceptual_laga.progress import Progress
from perceptual_laga.splat import images
from perceptual_laga.splat.camera import Camera
from perceptual_laga.splat.lens import Lens
from perceptual_laga.splat.view import View

CACHE_BYTES = 750 * 10**6
_READERS = min(8, os.cpu_count() or 1)
"""Threads that decode. Each holds a whole photo, so they do not follow the cores for ever."""
_READS_BETWEEN_TRIMS = 32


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

    def over(self, background: Float[Tensor, "3"]) -> Float[Tensor, "3 height width"]:
        """Colours from 0 to 1, on the device of the `background` that shows where the photo is transparent."""
        rgb = self.rgb.to(background.device) / 255
        if self.alpha is None:
            return rgb
        return torch.lerp(background[:, None, None], rgb, self.alpha.to(background.device) / 255)


class Photos:
    """Views and their pixels. Any thread may read; subsets share one cache of bounded size."""

    def __init__(self, views: list[View], shots: list[Shot], cache: "_Cache") -> None:
        self.views = views
        self._shots = shots
        self._cache = cache

    @classmethod
    def open(
        cls, shots: Sequence[Shot], longest_side: int, cache_bytes: int = CACHE_BYTES, downscale: float = 1
    ) -> "Photos":
        """Checks every file and pose, and raises one `InputError` that names all that cannot be used.

        Photos are shrunk by the factor `downscale`, and further if a side would still exceed `longest_side`.
        """
        paths = [Path(os.path.abspath(shot.path)) for shot in shots]  # noqa: PTH100 (a link keeps its own name)
        folder = os.path.commonpath([path.parent for path in paths])
        faults = [f"{path} is listed {count} times" for path, count in Counter(paths).items() if count > 1]
        views, pool = [], ThreadPoolExecutor(_READERS)
        try:
            checks = [(shot, path, pool.submit(_checked_lens, shot)) for shot, path in zip(shots, paths, strict=True)]
            for shot, path, check in Progress().track(checks, "Checking photos"):
                try:
                    lens = check.result()
                except InputError as fault:
                    faults.append(str(fault))
                    continue
                side = min(longest_side, round(max(lens.width, lens.height) / downscale))
                camera = lens.pinhole(shot.world_to_camera).within(side)
                views.append(View(path.relative_to(folder).as_posix(), camera, lens, shot.held_out))
        finally:
            pool.shutdown(cancel_futures=True)  # Ctrl-C does not wait for the photos that are left.
        if faults:
            listed = "".join(f"\n  {fault}" for fault in faults)
            raise InputError(f"Some photos cannot be used. Repair them, or take them out of the capture:{listed}")
        return cls(views, list(shots), _Cache(cache_bytes))

    def __len__(self) -> int:
        return len(self.views)

    def subset(self, indices: Iterable[int]) -> "Photos":
        chosen = list(indices)
        return Photos([self.views[i] for i in chosen], [self._shots[i] for i in chosen], self._cache)

    def thinned(self, most: int) -> "Photos":
        return self.subset(range(len(self))[slices.thinned(len(self), most)])

    def training(self) -> "Photos":
        return self.subset(index for index, view in enumerate(self.views) if not view.held_out)

    def held_out(self) -> "Photos":
        return self.subset(index for index, view in enumerate(self.views) if view.held_out)

    def path(self, index: int) -> Path:
        return self._shots[index].path

    def load(self, index: int, camera: Camera | None = None) -> Pixels:
        """The photo as the view's camera sees it, or as `camera` does, which is that one `resized`."""
        return self._cache.get(self._request(index, camera))

    def prefetch(self, index: int, camera: Camera | None = None) -> None:
        """Starts on another thread what `load` is soon to be asked for."""
        self._cache.prefetch(self._request(index, camera))

    def forget(self) -> None:
        """Empties the cache, and gives its memory back."""
        self._cache.clear()

    def _request(self, index: int, camera: Camera | None) -> "_Request":
        view = self.views[index]
        camera = camera or view.camera
        return _Request(self._shots[index], camera.width, camera.height, view.lens, camera)

    def digest(self, index: int) -> str:
        """A key for what `load(index)` gives: the files' bytes, the lens and the size, but not the name or pose."""
        view, shot = self.views[index], self._shots[index]
        contents = [hashlib.sha256(path.read_bytes()).digest() for path in (shot.path, shot.mask) if path]
        return storage.digest(contents, view.lens, view.camera.width, view.camera.height)


@dataclass(frozen=True)
class _Request:
    """A photo at one size."""

    shot: Shot
    width: int
    height: int
    lens: Lens = field(compare=False)
    camera: Camera = field(compare=False)


class _Cache:
    def __init__(self, nbytes: int) -> None:
        self._held: LRUCache[_Request, Pixels] = LRUCache(nbytes, getsizeof=lambda pixels: pixels.nbytes)
        self._coming: dict[_Request, Future[Pixels]] = {}
        self._lock, self._pool = threading.Lock(), ThreadPoolExecutor(_READERS)
        self._reads = itertools.count(1)

    def get(self, request: _Request) -> Pixels:
        with self._lock:
            pixels, coming = self._held.get(request), self._coming.get(request)
        return pixels or (coming.result() if coming else self._fetch(request))

    def prefetch(self, request: _Request) -> None:
        with self._lock:
            if self._held.get(request) is None and request not in self._coming:
                self._coming[request] = self._pool.submit(self._fetch, request)

    def clear(self) -> None:
        with self._lock:
            self._held.clear()
        _trim_heap()

    def _fetch(self, request: _Request) -> Pixels:
        try:
            if next(self._reads) % _READS_BETWEEN_TRIMS == 0:
                _trim_heap()
            pixels = _read(request.shot, request.lens, request.camera)
            with self._lock, contextlib.suppress(ValueError):  # It is larger than the whole cache.
                self._held[request] = pixels
            return pixels
        finally:
            with self._lock:
                self._coming.pop(request, None)


def _trim_heap() -> None:
    """What is cached for a photo pins the holes that temporaries left around it. glibc would keep 10 MB a photo."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _checked_lens(shot: Shot) -> Lens:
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


def _read(shot: Shot, lens: Lens, camera: Camera) -> Pixels:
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
