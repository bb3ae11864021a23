"""Splats that people already have, for `--pipeline.splat`."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from perceptual_laga import compute
from perceptual_laga.errors import InputError, reading
from perceptual_laga.plugin.captures import transforms
from perceptual_laga.plugin.checkpoint import find_checkpoint
from perceptual_laga.scene.run import SPLAT_FILE, folder_of, load_splat
from perceptual_laga.splat import transform
from perceptual_laga.splat.capture import Capture
from perceptual_laga.splat.gaussians import Gaussians, dc_of
from perceptual_laga.splat.photos import Photos
from perceptual_laga.splat.ply import read_ply
from perceptual_laga.splat.view import Frame

LEAST_LIKENESS = 0.3
"""The correlation between renders and photos below which a splat must be of another scene, or in another frame."""

_NUMPY_SCALARS: list[Any] = [
    *((np.float64().__reduce__()[0], f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    np.dtype,
    np.dtypes.Float64DType,
]
"""What splatfacto's schedulers leave in its checkpoints, under NumPy 1 and 2. None of it runs code."""


def read_splat(source: Path, capture: Capture, data: Path, device: torch.device) -> Gaussians:
    """The Gaussians of a PLY or a run, in the training frame of `capture`, which was read from `data`."""
    if not source.exists():
        raise InputError(f"--pipeline.splat {source} does not exist. Give a 3DGS PLY or a run's folder.")
    readings = (
        each.map(lambda tensor: tensor.to(device).contiguous()) for each in _readings(source, capture.frame, data)
    )
    scored = ((_likeness(each, capture.photos.training()), each) for each in readings)
    likeness, gaussians = max(scored, key=lambda pair: pair[0])
    if likeness < LEAST_LIKENESS:
        raise InputError(
            f"{source} does not look like the photos in {data} from their poses. It must be of this capture, and a PLY "
            "must be in the coordinates of the capture, of its COLMAP model, or of an `ns-export` with the default "
            "dataparser options. If it came from a nerfstudio run, give the run's folder instead."
        )
    return gaussians


def _readings(source: Path, frame: Frame, data: Path) -> Iterator[Gaussians]:
    """The Gaussians in the training frame. A PLY does not say which frame it is in, so it gives each likely one."""
    folder = folder_of(source)
    if not folder.is_dir():
        ply = read_ply(source)
        yield transform.to_training(ply.gaussians, frame, ply.origin)
        if path := transforms.find_file(data):
            yield transform.to_training(ply.gaussians, transforms.from_colmap(frame, path), ply.origin)
        yield ply.gaussians  # As ns-export writes them.
    elif (folder / SPLAT_FILE).exists():
        splat = load_splat(folder)
        yield _reframed(splat.gaussians, splat.frame, frame)
    else:
        yield _reframed(_splatfacto_gaussians(folder), _splatfacto_frame(folder, data), frame)


def _reframed(gaussians: Gaussians, old: Frame, new: Frame) -> Gaussians:
    origin = transform.export_origin(old)
    return transform.to_training(transform.to_capture(gaussians, old, origin), new, origin)


def _splatfacto_gaussians(folder: Path) -> Gaussians:
    path = find_checkpoint(folder)
    try:
        with torch.serialization.safe_globals(_NUMPY_SCALARS):
            stored = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # torch's own messages advise turning `weights_only` off.
        raise InputError(f"{path} is damaged, or is not a splatfacto checkpoint. Give a splat's run or PLY.") from error
    with reading(path, "Give the run of a splat, with harmonics of degree 3 or less, or its PLY."):
        state = {name.rpartition("gauss_params.")[2]: tensor for name, tensor in stored["pipeline"].items()}
        gaussians = Gaussians.from_payload(state)
    if "format" in stored:
        raise InputError(f"{folder} has not finished its reconstruction. Resume it first, with --load-config.")
    if gaussians.sh_degree == 0:  # Splatfacto then stores a logit of the colour.
        gaussians = replace(gaussians, features_dc=dc_of(gaussians.features_dc.sigmoid()))
    return gaussians.finite()


def _splatfacto_frame(folder: Path, data: Path) -> Frame:
    with reading(path := folder / "dataparser_transforms.json"):
        stored = json.loads(path.read_bytes())
        matrix = torch.tensor(stored["transform"], dtype=torch.float64)[:3]
        return transforms.frame_of(matrix, float(stored["scale"]), transforms.find_file(data))


@torch.no_grad()
def _likeness(gaussians: Gaussians, photos: Photos) -> float:
    """The median correlation of small grey renders with their photos."""
    photos, correlations = photos.thinned(10), []
    for index, view in enumerate(photos.views):
        camera = view.camera.within(128)
        pixels = photos.load(index, camera)
        pair = torch.stack([compute.render(gaussians, camera).image.cpu(), pixels.over(torch.zeros(3))]).mean(dim=1)
        correlations.append(torch.corrcoef(pair.flatten(1) if pixels.keep is None else pair[:, pixels.keep])[0, 1])
    return float(torch.stack(correlations).nan_to_num().median())
