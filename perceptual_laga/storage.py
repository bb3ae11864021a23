"""Atomic writes, versioned files and the cache. Nothing read here can run code."""

import contextlib
import hashlib
import os
import pickle
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from platformdirs import user_cache_path

from perceptual_laga.errors import InputError

Payload = dict[str, Any]
"""Tensors and plain values, nested in dicts, lists and tuples."""


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a path to write, which replaces `path` only once it is whole and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@dataclass(frozen=True)
class Format:
    """A kind of stored file: a `torch.save` dictionary that carries its `format` and `version`."""

    name: str
    version: int

    def save(self, path: Path, payload: Payload) -> None:
        try:
            with atomic(path) as draft, draft.open("wb") as file:
                torch.save({"format": self.name, "version": self.version, **payload}, file)
        except (OSError, RuntimeError) as error:
            raise InputError(f"{path} cannot be written ({error}). Check that its disk has room.") from error

    def load(self, path: Path) -> Payload:
        """The payload, on the CPU whichever device saved it."""
        try:
            payload = torch.load(path, map_location="cpu", weights_only=True)
        except (OSError, RuntimeError, EOFError, LookupError, ValueError, pickle.UnpicklingError) as error:
            raise InputError(f"{path} is missing or damaged: it cannot be read as a {self.name} file.") from error
        if not isinstance(payload, dict) or payload.pop("format", None) != self.name:
            raise InputError(f"{path} is not a {self.name} file.")
        if (version := payload.pop("version", None)) != self.version:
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
            key.update(part.detach().cpu().contiguous().numpy().tobytes())
            part = (part.dtype, part.shape)
        key.update(repr(part).encode() + b"\0")
    return key.hexdigest()


def cached(kind: Format, key: str, compute: Callable[[], Payload]) -> Payload:
    """The stored result for `key`, or else that of `compute`, which is then stored. A damaged entry is made again."""
    path = cache_folder() / kind.name / f"{key}.pt"
    with contextlib.suppress(InputError):
        return kind.load(path)
    payload = compute()
    kind.save(path, payload)
    return payload
