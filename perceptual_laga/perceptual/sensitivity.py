"""Where in a photo the eye would notice an error."""

from functools import cached_property, partial

import torch
from cachetools import LRUCache
from jaxtyping import Bool, Float, UInt8
from torch import Tensor
from torch.nn import functional

from perceptual_laga import compute
from perceptual_laga.perceptual.settings import ReconstructionSettings
from perceptual_laga.slices import thinned
from perceptual_laga.splat.camera import Camera
from perceptual_laga.splat.photos import Photos

_LUMA, _GAMMA = (0.299, 0.587, 0.114), 1.5
_BLOCK = 5
_CACHE_BYTES = 2 * 10**8


def edge_response(
    rgb: Float[Tensor, "3 height width"], keep: Bool[Tensor, "height width"] | None = None
) -> Float[Tensor, "height width"]:
    """The Sobel magnitude of perceived brightness. Neither the photo's border nor that of `keep` is an edge."""
    brightness = torch.tensordot(compute.upload(torch.tensor(_LUMA), rgb.device), rgb, dims=1) ** (1 / _GAMMA)
    padded = functional.pad(brightness[None], (1, 1, 1, 1), mode="replicate")[0]
    across, down = padded[:, 2:] - padded[:, :-2], padded[2:] - padded[:-2]
    response = torch.hypot(across[:-2] + 2 * across[1:-1] + across[2:], down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:])
    return response if keep is None else response * (1 - functional.max_pool2d((~keep)[None].float(), 3, 1, 1)[0])


def enhance(response: Float[Tensor, "height width"], edge: float, share: float) -> Bool[Tensor, "rows columns"]:
    """Perception-oriented enhancement: a block is sensitive if enough of it is edge, however faint."""
    return functional.avg_pool2d((response > edge)[None].float(), _BLOCK, ceil_mode=True)[0] > share


class SensitivityMaps:
    """The target of the sensitivity branch for each photo, made on demand."""

    def __init__(self, photos: Photos, settings: ReconstructionSettings, device: torch.device) -> None:
        self._photos, self._settings, self._device = photos, settings, device
        self._cache: LRUCache[int, Tensor] = LRUCache(_CACHE_BYTES, getsizeof=Tensor.numel)

    def _bytes(self, index: int) -> UInt8[Tensor, "rows columns"]:
        if index not in self._cache:
            settings = self._settings
            pixels = self._photos.load(index).map(partial(compute.upload, device=self._device))
            response = edge_response(pixels.over(torch.zeros(3, device=self._device)), pixels.keep)
            if settings.enhance_sensitivity:
                response = enhance(response, settings.edge_threshold, settings.block_share)
            self._cache[index] = (255 * response.clamp_max(1)).byte()
        return self._cache[index]

    def at(self, index: int, camera: Camera) -> Float[Tensor, "height width"]:
        size = camera.height, camera.width
        return functional.interpolate(self._bytes(index)[None, None] / 255, size, mode="nearest-exact")[0, 0]

    @cached_property
    def scene_sensitivity(self) -> float:
        """The share of sensitive pixels, in up to 64 photos spread over the capture."""
        indices = range(len(self._photos))[thinned(len(self._photos), 64)]
        return sum(self._bytes(index).float().mean().item() for index in indices) / (255 * len(indices))
