"""The CPU renderer as torch sees it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from perceptual_laga.compute.cpu.binning import bin_gaussians
from perceptual_laga.compute.cpu.blend import blend, blend_backward, keep_heaviest
from perceptual_laga.compute.cpu.jit import array, empty
from perceptual_laga.compute.cpu.lanes import LANES
from perceptual_laga.compute.cpu.layout import FOOTPRINT, GROUP, Channels, Parameters, Pinhole, Traces
from perceptual_laga.compute.cpu.project import BATCH, project_backward
from perceptual_laga.compute.types import Footprints, Heaviest, Rendering
from perceptual_laga.splat.camera import Camera
from perceptual_laga.splat.gaussians import Gaussians


def _pinhole(camera: Camera) -> Pinhole:
    rotation = tuple(map(tuple, camera.world_to_camera[:3, :3].tolist()))
    intrinsics = map(float, (camera.fx, camera.fy, camera.cx, camera.cy))
    return Pinhole._make([rotation, tuple(camera.position.tolist()), *intrinsics, camera.width, camera.height])


class _Render(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        camera: Pinhole,
        harmonics: int,
        depth: bool,
        background: Tensor,
        footprints: list[Footprints],
        extra: Tensor,
        *parameters: Tensor,
    ) -> tuple[Tensor, Tensor]:
        channels = Channels(harmonics, array(extra), depth)
        tiles = bin_gaussians(Parameters(*map(array, parameters)), camera, channels, len(background))
        image, alpha = empty((len(background), camera.height, camera.width)), empty((camera.height, camera.width))
        touched = empty(tiles.pairs.shape, np.int64)
        for group in range(tiles.values.shape[1] // GROUP):
            blend(len(tiles.starts) - 1, tiles, group, array(background), image, alpha, touched)
        outputs = torch.from_numpy(image), torch.from_numpy(alpha)
        ctx.save_for_backward(*outputs, *parameters)
        ctx.set_materialize_grads(False)
        ctx.view = camera, channels, tiles, touched, footprints
        return outputs

    @staticmethod
    def backward(ctx: Any, by_image: Tensor | None, by_alpha: Tensor | None) -> tuple[Tensor | None, ...]:
        camera, channels, tiles, touched, footprints = ctx.view
        image, alpha, *parameters = map(array, ctx.saved_tensors)
        count, groups, nothing = len(tiles.splats), tiles.values.shape[1] // GROUP, empty((0, 0))
        by_pixel = np.zeros_like(image) if by_image is None else array(by_image)
        by_pair = empty((groups, len(tiles.pairs), LANES))
        written, reached = np.zeros(len(tiles.pairs), np.bool_), np.zeros(count, np.bool_)
        for group in range(groups):
            given = by_pixel, nothing if by_alpha is None or group else array(by_alpha)
            results = by_pair[group], written, reached
            blend_backward(len(tiles.starts) - 1, tiles, group, image, alpha, *given, touched, *results)

        ids = np.flatnonzero(reached)
        # The colour's parameters get no gradient at all from a pass that did not use them.
        used = [True] * 4 + [channels.harmonics > 0, channels.harmonics > 1]
        rows = Parameters(
            *(empty((len(ids), p.shape[1] * use, *p.shape[2:])) for p, use in zip(parameters, used, strict=True))
        )
        planes, by_extra = torch.zeros(FOOTPRINT, count), torch.zeros(channels.extra.shape)
        inputs = Parameters(*parameters), camera, channels, tiles, by_pair, written
        project_backward(-(-len(ids) // BATCH), ids, *inputs, Traces(array(planes), array(by_extra)), rows)

        footprints[:], seen = [Footprints(planes[:2].T, planes[2:4].T, planes[4], planes[5])], torch.from_numpy(ids)
        by_parameters = [
            torch.sparse_coo_tensor(
                seen[None], torch.from_numpy(row), p.shape, is_coalesced=True, check_invariants=False
            )
            if use
            else None
            for row, p, use in zip(rows, parameters, used, strict=True)
        ]
        return *[None] * 5, by_extra, *by_parameters


def render(
    gaussians: Gaussians, camera: Camera, sh_degree: int | None, extra: Tensor, depth: bool, background: Tensor
) -> Rendering:
    footprints: list[Footprints] = []
    harmonics = 0 if sh_degree is None else (sh_degree + 1) ** 2
    parameters = gaussians.tensors().values()
    image, alpha = _Render.apply(_pinhole(camera), harmonics, depth, background, footprints, extra, *parameters)
    return Rendering(image, alpha, lambda: footprints[0])


def heaviest(gaussians: Gaussians, camera: Camera, k: int) -> Heaviest:
    parameters = Parameters(*map(array, gaussians.tensors().values()))
    tiles = bin_gaussians(parameters, _pinhole(camera), Channels(0, empty((len(gaussians), 0)), False), 0)
    shape = camera.height, camera.width, k
    ids, weights = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
    keep_heaviest(len(tiles.starts) - 1, tiles, ids, weights)
    return Heaviest(torch.from_numpy(ids).long(), torch.from_numpy(weights))
