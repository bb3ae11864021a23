"""LPIPS (Zhang et al., CVPR 2018), version 0.1, with the VGG backbone that the splatting papers use."""

from functools import cached_property
from importlib.metadata import distribution

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from perceptual_laga.errors import InputError
from perceptual_laga.language.models.files import ModelFiles, read_tensors
from perceptual_laga.language.models.layers import Layer, max_pooled, standardized

VGG = "timm/vgg16.tv_in1k"
STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
"""The indices of VGG-16's convolutions. Images are compared at the end of each stage, and halved between stages."""
SMALLEST = 2 ** (len(STAGES) - 1)


class Lpips:
    """The perceptual distance between two images, in float32. Weights are fetched and loaded at the first call."""

    backbone = "vgg"

    def __init__(self, device: torch.device | str, vgg: str = VGG) -> None:
        self._device, self._name = torch.device(device), vgg

    @torch.no_grad()
    def __call__(self, first: Float[Tensor, "3 height width"], second: Float[Tensor, "3 height width"]) -> float:
        """Takes RGB from 0 to 1. That is the metric's -1 to 1: both come to ImageNet's standardisation."""
        if min(first.shape[1:]) < SMALLEST:
            raise InputError(f"LPIPS needs images of at least {SMALLEST} pixels a side. Downscale the photos less.")
        pair = torch.stack([image.to(self._device, torch.float32) for image in (first, second)])
        x = standardized(pair).contiguous(memory_format=torch.channels_last)
        distance = 0.0
        for stage, (indices, importance) in enumerate(zip(STAGES, self._importances, strict=True)):
            x = max_pooled(x.movedim(1, -1)).movedim(-1, 1) if stage else x
            for layer in (self._vgg / index for index in indices):
                x = F.conv2d(x, layer.weight, layer.bias, padding=1).relu_()
            ours, theirs = F.normalize(x.permute(0, 2, 3, 1), dim=-1, eps=1e-10)
            distance += float((ours.sub_(theirs).square_() @ importance).mean())
        return distance

    @cached_property
    def _vgg(self) -> Layer:
        tensors = read_tensors(ModelFiles(self._name).weights("model.safetensors"))
        convolutions = {key: value for key, value in tensors.items() if key.startswith("features.")}
        return Layer.of(convolutions, self._device, torch.float32) / "features"

    @cached_property
    def _importances(self) -> list[Float[Tensor, "channels"]]:
        """The learned weight of each channel of each stage, which torchmetrics ships."""
        # Found without importing torchmetrics, which takes seconds.
        path = distribution("torchmetrics").locate_file("torchmetrics/functional/image/lpips_models/vgg.pth")
        tensors = torch.load(str(path), map_location=self._device, weights_only=True)
        return [tensors[f"lin{stage}.model.1.weight"].flatten() for stage in range(len(STAGES))]
