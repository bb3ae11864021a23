"""Copies to the device that do not make the host wait."""

import torch
from jaxtyping import Shaped
from torch import Tensor


def upload(tensor: Shaped[Tensor, "*shape"], device: torch.device) -> Shaped[Tensor, "*shape"]:
    """`tensor.to(device)`, which on its own would first wait for all the work that a GPU has been given."""
    if tensor.is_cpu and device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=device.type == "cuda")
