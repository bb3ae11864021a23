"""Atomic writes, versioned files and the cache. Nothing read here can run code."""

import contextlib
import functools
import hashlib
import json
import logging
import math
import os
import time
import uuid
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

import torch
from platformdirs import user_cache_path

from perceptual_laga.errors import InputError

logger = logging.getLogger(__name__)

Payload = dict[str, Any]
"""Tensors and plain values, nested in dicts, lists and tuples."""

_DRAFT = ".perceptual-laga-draft-"
_ABANDONED_AFTER = 3600
"""In seconds. A draft that has not grown for this long belongs to a process that was killed."""


@contextlib.contextmanager
def atomic(path: Path, drafts: Path | None = None) -> Iterator[Path]:
    """Yields a path to write, which replaces `path` only once it is whole and on the disk.

    It lies beside `path`, or in the folder `drafts` on the same disk.
    """
    draft = (drafts or path.parent) / f"{_DRAFT}{uuid.uuid4().hex}{path.suffix}"
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
        _clear_abandoned_drafts(draft.parent.absolute())
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        path.parent.mkdir(exist_ok=True)
        draft.replace(path)
    except OSError as error:
        raise InputError(
            f"{path} cannot be written: {error.strerror or error}. Check its folder, and that its disk has room."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def clear_drafts(folder: Path, idle_seconds: float = -math.inf) -> None:
    """Deletes what killed writers left in a folder. Where others may be at work, give the time that marks them idle."""
    for draft in folder.glob(f"{_DRAFT}*"):
        with contextlib.suppress(OSError):  # Its writer has just finished, or is another user.
            if time.time() - draft.stat().st_mtime > idle_seconds:
                draft.unlink()


@functools.cache  # Once is enough, however many files go into the folder.
def _clear_abandoned_drafts(folder: Path) -> None:
    clear_drafts(folder, _ABANDONED_AFTER)


def open_text(path: Path) -> TextIO:
    """Opens a file in UTF-8, UTF-16 or UTF-32 as `json` would, with or without a byte-order mark."""
    with path.open("rb") as file:
        return path.open(encoding=json.detect_encoding(file.read(4)))


@dataclass(frozen=True)
class Format:
    """A kind of stored file: a `torch.save` dictionary that carries its `format` and `version`."""

    name: str
    version: int
    upgrades: Mapping[int, Callable[[Payload], Payload]] = field(default_factory=dict, compare=False)
    """For each earlier version that users may hold, what makes its payload that of the next."""

    def save(self, path: Path, payload: Payload, drafts: Path | None = None) -> None:
        with atomic(path, drafts) as draft, draft.open("wb") as file:
            try:
                torch.save({"format": self.name, "version": self.version, **payload}, file)
            except RuntimeError as error:  # torch buries a failed write under its failure to end the archive.
                raise error.__context__ or error from None

    def load(self, path: Path) -> Payload:
        """The payload, on the CPU whichever device saved it."""
        try:
            with zipfile.ZipFile(path) as archive:
                if archive.testzip():  # torch writes checksums, but never reads them.
                    raise zipfile.BadZipFile
            payload = torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:  # torch's own messages advise turning `weights_only` off.
            raise InputError(f"{path} is missing or damaged: it cannot be read as a {self.name} file.") from error
        if not isinstance(payload, dict) or payload.pop("format", None) != self.name:
            raise InputError(f"{path} is not a {self.name} file.")
        version = payload.pop("version", None)
        while isinstance(version, int) and version in self.upgrades:
            payload, version = self.upgrades[version](payload), version + 1
        if version != self.version:
            raise InputError(
                f"{path} is a {self.name} file of version {version}, and this release reads version {self.version}. "
                "Upgrade perceptual-laga."
            )
        return payload


def cache_folder() -> Path:
    """`$PERCEPTUAL_LAGA_CACHE`, or the user's cache folder. Everything in it can be made again."""
    return Path(os.environ.get("PERCEPTUAL_LAGA_CACHE") or user_cache_path("perceptual-laga"))


def digest(*parts: object) -> str:
    """A key for content and settings: tensors count by their bytes, anything else by its `repr`."""
    key = hashlib.blake2b(digest_size=16)
    for part in parts:
        if isinstance(part, torch.Tensor):
            key.update(part.detach().cpu().contiguous().numpy().data)
            part = (part.dtype, part.shape)
        key.update(repr(part).encode() + b"\0")
    return key.hexdigest()


def cached(kind: Format, key: str, compute: Callable[[], Payload]) -> Payload:
    """The stored result for `key`, or else that of `compute`, which is then stored. A damaged entry is made again."""
    path = cache_folder() / kind.name / f"{key}.pt"
    with contextlib.suppress(InputError):
        return kind.load(path)
    payload = compute()
    try:
        kind.save(path, payload)
    except InputError:
        _warn_of_lost_cache(cache_folder())
    return payload


@functools.cache
def _warn_of_lost_cache(folder: Path) -> None:
    logger.warning(
        "The cache in %s is full or read-only, so work will be repeated. PERCEPTUAL_LAGA_CACHE moves it.",
        folder,
    )
