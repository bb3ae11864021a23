"""A model's files, in a local folder or on the Hugging Face hub. Nothing read here can run code."""

import json
import pickle
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from perceptual_laga.errors import InputError
from perceptual_laga.storage import digest

WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")


class ModelFiles:
    """The model called `name`: a folder, a weights file whose other files lie beside it, or else a hub name."""

    def __init__(self, name: str) -> None:
        self.name = name
        path = Path(name).expanduser()
        self.named_weights = path if path.is_file() else None
        self._folder = path.parent if path.is_file() else path if path.is_dir() else None
        if not self._folder and (path.is_absolute() or name.startswith(".") or path.suffix in WEIGHT_SUFFIXES):
            raise InputError(f"The model {name} does not exist. Give a folder, a weights file or a hub name.")

    def find(self, *choices: str) -> Path:
        """The first of these files that is on this machine, or failing that, the first that can be downloaded."""
        if not self._folder:
            return _from_hub(self.name, choices)
        for choice in choices:
            if (self._folder / choice).is_file():
                return self._folder / choice
        raise InputError(f"The model {self.name} has no {' or '.join(choices)}. Copy the model's whole folder.")

    def weights(self, *choices: str) -> Path:
        return self.named_weights or self.find(*choices)


def read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise damaged(path) from error


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Maps the file into memory, so that only the values that are used are ever read."""
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        return dict(torch.load(path, map_location="cpu", weights_only=True, mmap=True))
    except (SafetensorError, OSError, RuntimeError, TypeError, ValueError, pickle.UnpicklingError) as error:
        raise damaged(path) from error


def identity_of(path: Path, *settings: object) -> str:
    """Changes when the file or the settings do. Hashing gigabytes would cost seconds at every start."""
    status = path.stat()
    return digest(str(path.resolve()), status.st_size, status.st_mtime_ns, *settings)


def damaged(path: Path) -> InputError:
    return InputError(f"{path} is damaged, cut short or not a model's file. Delete it and download the model again.")


def _from_hub(name: str, choices: tuple[str, ...]) -> Path:
    import huggingface_hub as hub  # It imports each name at first use, and the client's take half a second.

    try:
        for choice in choices:
            if isinstance(cached := hub.try_to_load_from_cache(name, choice), str):
                return Path(cached)
        # Unlike a download, which retries for half a minute, this fails at once without a network.
        listed = {file.rfilename for file in hub.model_info(name, revision="main", timeout=20).siblings or []}
        for choice in choices:
            if choice in listed:
                return Path(hub.hf_hub_download(name, choice))
    except (hub.errors.HFValidationError, hub.errors.RepositoryNotFoundError) as error:
        raise InputError(f"The model {name} is neither a path nor public on the hub. Check its spelling.") from error
    except (OSError, hub.utils.httpx.HTTPError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"The model {name} is not in the hub cache and cannot be downloaded. Check the network and the free "
            f"disk space, or give the path of a folder that holds the model. ({reason})"
        ) from error
    raise InputError(f"The model {name} has no {' or '.join(choices)} on the hub. Choose another model.")
