"""A capture's photos: checked once, then read on demand, undistorted and shrunk."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from perceptual_laga import slices, storage
from perceptual_laga.errors import InputError
from perceptual_laga.progress import Progress
from perceptual_laga.splat.camera import Camera
from perceptual_laga.splat.decoding import Pixels, Shot, checked_lens
from perceptual_laga.splat.photo_cache import READERS, Cache, Request
from perceptual_laga.splat.view import View

CACHE_BYTES = 750 * 10**6


class Photos:
    """Views and their pixels. Any thread may read; subsets share one cache of bounded size."""

    def __init__(self, views: list[View], shots: list[Shot], cache: Cache) -> None:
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
        views, pool = [], ThreadPoolExecutor(READERS)
        try:
            checks = [(shot, path, pool.submit(checked_lens, shot)) for shot, path in zip(shots, paths, strict=True)]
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
        return cls(views, list(shots), Cache(cache_bytes))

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

    def _request(self, index: int, camera: Camera | None) -> Request:
        view = self.views[index]
        camera = camera or view.camera
        return Request(self._shots[index], camera.width, camera.height, view.lens, camera)

    def digest(self, index: int) -> str:
        """A key for what `load(index)` gives: the files' bytes, the lens and the size, but not the name or pose."""
        view, shot = self.views[index], self._shots[index]
        contents = [hashlib.sha256(path.read_bytes()).digest() for path in (shot.path, shot.mask) if path]
        return storage.digest(contents, view.lens, view.camera.width, view.camera.height)
