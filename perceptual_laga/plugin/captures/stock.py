"""Captures read by a dataparser that the user named: one of nerfstudio's, or another plugin's."""

from dataclasses import replace

import torch
from nerfstudio.cameras.cameras import CameraType
from nerfstudio.data.dataparsers.base_dataparser import DataParserConfig, DataparserOutputs
from nerfstudio.data.dataparsers.colmap_dataparser import ColmapDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig

from perceptual_laga.errors import InputError
from perceptual_laga.plugin.captures import transforms
from perceptual_laga.plugin.captures.listing import Entry, Seeds, lens_of, unsupported_camera
from perceptual_laga.splat.capture import Capture
from perceptual_laga.splat.limits import check_photo_count
from perceptual_laga.splat.photos import Photos
from perceptual_laga.splat.view import Frame

CAMERA_MODELS = {CameraType.PERSPECTIVE: "OPENCV", CameraType.FISHEYE: "OPENCV_FISHEYE"}
FURTHEST_ORIGIN = 1e4
"""In training units. Further out, rounding a pose to float32 moves the camera by about a pixel."""


def read(config: DataParserConfig, longest_side: int, cache_bytes: int) -> Capture:
    train, test = _outputs(_without_questions(config))
    check_photo_count(len({*train.image_filenames, *test.image_filenames}))
    json_file = transforms.find_file(config.data) if isinstance(config, NerfstudioDataParserConfig) else None
    frame = transforms.frame_of(train.dataparser_transform.double(), float(train.dataparser_scale), json_file)
    if frame.origin.abs().max() * frame.scale > FURTHEST_ORIGIN:
        raise InputError(
            f"{config.data} lies too far from zero for this dataparser's float32 poses. Leave the dataparser out."
        )
    seeds = Seeds()
    if json_file and getattr(config, "load_3D_points", False):
        seeds = transforms.read_seeds(json_file)
        seeds = replace(seeds, points=frame.to_training(seeds.points))
    elif "points3D_xyz" in train.metadata:
        points, colors = train.metadata["points3D_xyz"], train.metadata["points3D_rgb"]
        seeds = Seeds(points, colors if len(colors) else torch.full(points.shape, 128, dtype=torch.uint8))
    seeds, trained = seeds.finite(), set(train.image_filenames)
    entries = _entries(train) + [replace(entry, held_out=True) for entry in _entries(test) if entry.path not in trained]
    shots = [entry.shot(Frame.identity()) for entry in sorted(entries, key=lambda entry: entry.path)]
    return Capture(Photos.open(shots, longest_side, cache_bytes), seeds.points.float(), seeds.colors, frame)


def _without_questions(config: DataParserConfig) -> DataParserConfig:
    """The same choices, short of those that make nerfstudio ask whether it may write into the capture."""
    if isinstance(config, NerfstudioDataParserConfig):
        return replace(config, load_3D_points=False)
    if isinstance(config, ColmapDataParserConfig):
        factor = config.downscale_factor or 1
        if factor > 1 and not (shrunk := config.data / f"{config.images_path}_{factor}").exists():
            raise InputError(
                f"--downscale-factor {factor} reads {shrunk}, which does not exist. "
                "--pipeline.datamanager.longest-side shrinks the photos with no such folder."
            )
        return replace(config, downscale_factor=factor)
    return config


def _outputs(config: DataParserConfig) -> tuple[DataparserOutputs, DataparserOutputs]:
    try:
        parser = config.setup()
        train, test = parser.get_dataparser_outputs("train"), parser.get_dataparser_outputs("test")
    except Exception as error:  # Dataparsers report bad input with assertions and every other kind of error.
        raise InputError(
            f"{type(config).__name__} cannot read {config.data}: {error!r}. Check its options, or leave it out."
        ) from error
    if not train.image_filenames:
        raise InputError(f"{config.data} has no photo left to train on. Pass --eval-mode all after the dataparser.")
    return train, test


def _entries(outputs: DataparserOutputs) -> list[Entry]:
    entries = []
    for index, path in enumerate(outputs.image_filenames):
        camera = outputs.cameras[index]
        if (kind := CameraType(int(camera.camera_type))) not in CAMERA_MODELS:
            raise unsupported_camera(kind.name)
        keys: dict[str, object] = {"fl_x": camera.fx, "fl_y": camera.fy, "cx": camera.cx, "cy": camera.cy}
        keys |= {"w": camera.width, "h": camera.height, "camera_model": CAMERA_MODELS[kind]}
        if camera.distortion_params is not None:
            keys["distortion_params"] = camera.distortion_params.tolist()
        mask = outputs.mask_filenames[index] if outputs.mask_filenames else None
        entries.append(Entry(path, lens_of(keys), camera.camera_to_worlds.double(), mask))
    return entries
