"""Writes the tabletop as an ordinary nerfstudio capture, with labels in LERF-OVS's form."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import open3d as o3d
from jaxtyping import Bool, Float, Int, UInt8
from numpy.random import Generator
from PIL import Image
from scipy.spatial.distance import cdist

from perceptual_laga.demo.shapes import Surface
from perceptual_laga.demo.studio import Hits, Studio
from perceptual_laga.demo.tabletop import arrange, orbit
from perceptual_laga.progress import Progress
from perceptual_laga.splat.camera import Camera
from perceptual_laga.storage import atomic

HOLD_OUT_EVERY = 8
LABELLED_PHOTOS = 4
SEED_POINTS = 6000
SEED_NOISE = 0.0015
"""In metres."""
SMALLEST_LABEL = 0.001
"""A thing that shows in less than this share of a photo is not asked for there."""


def write_capture(folder: Path, *, photos: int = 24, width: int = 512, height: int = 384, seed: int = 0) -> None:
    """Renders two or more photos into `folder`. `seed` varies the layout, the colours and the cameras' path.

    `transforms.json` is written last, so a folder that has it holds a whole capture.
    """
    layout, path, sampling = np.random.default_rng(seed).spawn(3)
    surfaces, cameras = arrange(layout), orbit(path, photos, width, height)
    studio = Studio(surfaces, min(64, 2 + max(width, height) // 12), sampling)
    files = [f"images/frame_{number:05}.jpg" for number in range(1, photos + 1)]
    held_out = files[::HOLD_OUT_EVERY]
    training = [file for file in files if file not in held_out]
    labelled = {training[index * len(training) // LABELLED_PHOTOS] for index in range(LABELLED_PHOTOS)}

    seeds = []
    for file, camera in Progress().track(dict(zip(files, cameras, strict=True)).items(), "Rendering the demo's photos"):
        photo = studio.photo(camera)
        with atomic(folder / file) as draft:
            Image.fromarray(photo).save(draft, quality=96, subsampling=0)
        if file in training:
            hits = studio.hits(camera)
            seeds.append(_seed_points(photo, hits, SEED_POINTS // len(training), sampling))
            if file in labelled:
                _write_json(folder / "label" / f"{Path(file).stem}.json", _labels(Path(file).name, surfaces, hits))
    _write_points(folder / "sparse_pc.ply", np.concatenate(seeds))
    splits = {"train_filenames": training, "val_filenames": held_out, "test_filenames": held_out}
    _write_json(folder / "transforms.json", _transforms(files, cameras) | splits | {"ply_file_path": "sparse_pc.ply"})


def _transforms(files: Sequence[str], cameras: Sequence[Camera]) -> dict[str, Any]:
    # nerfstudio's cameras have y up and look along -z.
    poses = [np.linalg.inv(camera.world_to_camera.double().numpy()) * (1, -1, -1, 1) for camera in cameras]
    lens = cameras[0]
    return {
        "camera_model": "OPENCV",
        "w": lens.width,
        "h": lens.height,
        "fl_x": lens.fx,
        "fl_y": lens.fy,
        "cx": lens.cx,
        "cy": lens.cy,
        "frames": [{"file_path": f, "transform_matrix": pose.tolist()} for f, pose in zip(files, poses, strict=True)],
    }


def _seed_points(
    photo: UInt8[np.ndarray, "height width 3"], hits: Hits, count: int, rng: Generator
) -> Float[np.ndarray, "count 6"]:
    """Positions and colours. Like structure from motion's, they are noisy and favour what has texture."""
    contrast = np.abs(cv2.Laplacian(cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY), cv2.CV_64F)).clip(2, 30)
    chance = (contrast * np.isfinite(hits.points).all(-1)).ravel()
    pixels = rng.choice(chance.size, count, p=chance / chance.sum())
    return np.hstack([rng.normal(hits.points.reshape(-1, 3)[pixels], SEED_NOISE), photo.reshape(-1, 3)[pixels]])


def _write_points(path: Path, seeds: Float[np.ndarray, "n 6"]) -> None:
    cloud = o3d.t.geometry.PointCloud()
    cloud.point.positions = o3d.core.Tensor.from_numpy(seeds[:, :3].astype(np.float32))
    cloud.point.colors = o3d.core.Tensor.from_numpy(seeds[:, 3:].astype(np.uint8))
    with atomic(path) as draft:
        o3d.t.io.write_point_cloud(draft, cloud)


def _labels(photo: str, surfaces: Sequence[Surface], hits: Hits) -> dict[str, Any]:
    objects = []
    for label in sorted({label for surface in surfaces for label in surface.labels}):
        mask = np.array([label in surface.labels for surface in surfaces])[hits.surfaces]
        if mask.mean() >= SMALLEST_LABEL:
            objects += [
                {"category": label, "segmentation": p.tolist(), "bbox": [*p.min(0).tolist(), *p.max(0).tolist()]}
                for p in outlines(mask)
            ]
    height, width = hits.surfaces.shape
    return {"info": {"name": photo, "width": width, "height": height}, "objects": objects}


def outlines(mask: Bool[np.ndarray, "height width"]) -> list[Int[np.ndarray, "corners 2"]]:
    """Polygons that fill to give `mask`. The format has no holes, so an outline makes a detour around each."""
    contours, hierarchy = cv2.findContours(mask.astype(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    rings, parents = [contour[:, 0] for contour in contours], hierarchy[0, :, 3]
    polygons = []
    for index in np.flatnonzero(parents < 0):
        polygon, holes = rings[index], [rings[hole] for hole in np.flatnonzero(parents == index)]
        while holes:  # The nearest goes first, so that no detour crosses another hole.
            hole = holes.pop(int(np.argmin([cdist(polygon, hole).min() for hole in holes])))
            leave, enter = divmod(int(cdist(polygon, hole).argmin()), len(hole))
            polygon = np.concatenate([polygon[: leave + 1], hole[enter:], hole[: enter + 1], polygon[leave:]])
        polygons.append(polygon)
    return polygons


def _write_json(path: Path, content: dict[str, Any]) -> None:
    with atomic(path) as draft:
        draft.write_text(json.dumps(content), encoding="utf-8")
