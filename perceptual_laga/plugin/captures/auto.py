"""The default dataparser, which recognises a capture's format by itself.

nerfstudio's own round poses to float32 before centring them, which ruins a geo-referenced capture; ask questions;
and stop at the first bad file. So this one reads the same formats into float64, and centres them in the same way.
"""

import shlex
from dataclasses import dataclass
from pathlib import Path

from nerfstudio.data.dataparsers.base_dataparser import DataParserConfig

from perceptual_laga.errors import InputError
from perceptual_laga.plugin.captures import colmap, transforms
from perceptual_laga.plugin.captures.listing import Listing
from perceptual_laga.splat.capture import Capture
from perceptual_laga.splat.photos import Photos


@dataclass
class AutoDataParserConfig(DataParserConfig):
    """Reads transforms.json, a Blender scene or a COLMAP model, whichever the folder holds."""

    eval_interval: int | None = None
    """Hold out every so many photos, in order of name, or none at 0. By default, those that the capture names, or else
    every 8th."""
    downscale_factor: float | None = None
    """Shrink the photos by this factor, in place of the device's default size."""


def read(config: AutoDataParserConfig, longest_side: int, cache_bytes: int) -> Capture:
    if config.eval_interval is not None and (config.eval_interval < 0 or config.eval_interval == 1):
        raise InputError("--eval-interval must be 2 or more, or 0 to train on every photo.")
    if config.downscale_factor is not None and not config.downscale_factor >= 1:
        raise InputError("--downscale-factor must be 1 or more.")
    listing = _recognise(config.data)
    entries = listing.split(config.eval_interval)
    if all(entry.held_out for entry in entries):
        raise InputError(f"{config.data} has no posed photo to train on. Check its poses, and its split if it has one.")
    frame, seeds = listing.frame(), listing.seeds.finite()
    shots = [entry.shot(frame) for entry in entries]
    photos = Photos.open(shots, longest_side, cache_bytes, config.downscale_factor or 1)
    return Capture(photos, frame.to_training(seeds.points).float(), seeds.colors, frame)


def _recognise(data: Path) -> Listing:
    if not data.exists():
        raise InputError(f"{data} does not exist. Give --data a folder of posed photos.")
    if path := transforms.find_file(data):
        return transforms.read_listing(path)
    if (data / "transforms_train.json").exists():
        return transforms.read_blender_listing(data)
    if model := colmap.find_model(data):
        return colmap.read_listing(data, model)
    source = data / "images" if (data / "images").is_dir() else data
    command = ["ns-process-data", "images" if data.is_dir() else "video", "--data", str(source)]
    raise InputError(
        f"{data} has no poses: no transforms.json, transforms_train.json or COLMAP model in "
        f"{', '.join(colmap.MODEL_FOLDERS)}. Compute them, then give the new folder to --data:\n"
        f"  {shlex.join([*command, '--output-dir', f'{data.absolute()}-posed'])}"
    )
