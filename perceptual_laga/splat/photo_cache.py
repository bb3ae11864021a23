"""Decoded photos, held within a bound and read ahead on threads."""

import contextlib
import ctypes
import itertools
import os
import platform
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from cachetools import LRUCache

from perceptual_laga.splat.camera import Camera
from perceptual_laga.splat.decoding import Pixels, Shot, decode
from perceptual_laga.splat.lens import Lens

READERS = min(8, os.cpu_count() or 1)
"""Threads that decode. Each holds a whole photo, so they do not follow the cores for ever."""
_READS_BETWEEN_TRIMS = 32


@dataclass(frozen=True)
class Request:
    """A photo at one size."""

    shot: Shot
    width: int
    height: int
    lens: Lens = field(compare=False)
    camera: Camera = field(compare=False)


class Cache:
    def __init__(self, nbytes: int) -> None:
        self._held: LRUCache[Request, Pixels] = LRUCache(nbytes, getsizeof=lambda pixels: pixels.nbytes)
        self._coming: dict[Request, Future[Pixels]] = {}
        self._lock, self._pool = threading.Lock(), ThreadPoolExecutor(READERS)
        self._reads = itertools.count(1)

    def get(self, request: Request) -> Pixels:
        with self._lock:
            pixels, coming = self._held.get(request), self._coming.get(request)
        return pixels or (coming.result() if coming else self._fetch(request))

    def prefetch(self, request: Request) -> None:
        with self._lock:
            if self._held.get(request) is None and request not in self._coming:
                self._coming[request] = self._pool.submit(self._fetch, request)

    def clear(self) -> None:
        with self._lock:
            self._held.clear()
        _trim_heap()

    def _fetch(self, request: Request) -> Pixels:
        try:
            if next(self._reads) % _READS_BETWEEN_TRIMS == 0:
                _trim_heap()
            pixels = decode(request.shot, request.lens, request.camera)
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
