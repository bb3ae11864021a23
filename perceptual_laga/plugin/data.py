"""The datamanager: a `Capture`, seen through the interface that nerfstudio's commands and viewer expect."""

import math
import sys
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch
import tyro
from jaxtyping import UInt8
from nerfstudio.configs.dataparser_configs import all_dataparsers
from nerfstudio.data.datamanagers.base_datamanager import DataManager
from nerfstudio.data.datamanagers.full_images_datamanager import FullImageDatamanager, FullImageDatamanagerConfig
from nerfstudio.data.dataparsers.base_dataparser import DataParserConfig, DataparserOutputs
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from nerfstudio.data.datasets.base_dataset import InputDataset
from nerfstudio.data.utils.dataloaders import FixedIndicesEvalDataloader
from torch import Tensor

from perceptual_laga.errors import InputError
from perceptual_laga.plugin.cameras import to_nerfstudio
from perceptual_laga.plugin.captures import auto, stock
from perceptual_laga.plugin.captures.auto import AutoDataParserConfig
from perceptual_laga.plugin.refusals import refusing
from perceptual_laga.splat.capture import Capture
from perceptual_laga.splat.decoding import Pixels
from perceptual_laga.splat.photos import CACHE_BYTES, Photos
from perceptual_laga.splat.view import Frame

if TYPE_CHECKING:
    DataParsers = DataParserConfig
else:
    DataParsers = tyro.conf.OmitSubcommandPrefixes[
        tyro.extras.subcommand_type_from_defaults(
            all_dataparsers
            | {"nerfstudio-data": NerfstudioDataParserConfig(load_3D_points=True), "auto": AutoDataParserConfig()},
            prefix_names=False,
        )
    ]


@refusing([f.name for f in fields(FullImageDatamanagerConfig) if f.name not in ("_target", "data", "dataparser")])
@dataclass
class CaptureDatamanagerConfig(FullImageDatamanagerConfig):
    """Photos are read on demand, undistorted, and shrunk if they are large."""

    _target: type = field(default_factory=lambda: CaptureDatamanager)
    dataparser: DataParsers = field(default_factory=AutoDataParserConfig)
    longest_side: int | None = None
    """Larger photos are shrunk to this many pixels. The default depends on the device."""
    cache_gigabytes: float = CACHE_BYTES / 1e9
    """The memory that decoded photos may take. Those that do not fit are read again when needed."""

    def read(self) -> Capture:
        if self.longest_side is not None and self.longest_side < 16:
            raise InputError("--pipeline.datamanager.longest-side must be 16 or more.")
        if not 0 <= self.cache_gigabytes < math.inf:
            raise InputError("--pipeline.datamanager.cache-gigabytes must be a number from 0 up.")
        parser = replace(self.dataparser, data=self.data or self.dataparser.data)
        limits = self.longest_side or sys.maxsize, int(self.cache_gigabytes * 1e9)
        return auto.read(parser, *limits) if isinstance(parser, AutoDataParserConfig) else stock.read(parser, *limits)


def read_capture(folder: Path, longest_side: int) -> Capture:
    """The capture that `--data folder` trains on."""
    return CaptureDatamanagerConfig(data=folder, longest_side=longest_side).read()


class PhotoDataset(InputDataset):
    """Undistorted photos and their pinhole cameras."""

    def __init__(self, photos: Photos, frame: Frame) -> None:
        super().__init__(
            DataparserOutputs(
                image_filenames=[photos.path(index) for index in range(len(photos))],
                cameras=to_nerfstudio([view.camera for view in photos.views]),
                dataparser_transform=torch.column_stack([frame.rotation, -frame.rotation @ frame.origin]),
                dataparser_scale=frame.scale,
            )
        )
        self.photos = photos

    def get_numpy_image(self, image_idx: int) -> UInt8[np.ndarray, "height width channels"]:
        pixels = self._pixels(image_idx)
        planes = [pixels.rgb] if pixels.alpha is None else [pixels.rgb, pixels.alpha[None]]
        return torch.cat(planes).permute(1, 2, 0).numpy()

    def get_metadata(self, data: dict[str, Any]) -> dict[str, Tensor]:
        keep = self._pixels(data["image_idx"]).keep
        return {} if keep is None else {"mask": keep[..., None]}

    def _pixels(self, index: int) -> Pixels:
        return self.photos.load(index)


class Thumbnails(PhotoDataset):
    """For the viewer, which would turn hundreds of whole photos into floats only to shrink them."""

    def _pixels(self, index: int) -> Pixels:
        return self.photos.load(index, self.photos.views[index].camera.within(160))


class CaptureDatamanager(FullImageDatamanager):
    """Serves evaluation and display. The training step chooses and reads its own photos, from `capture`."""

    config: CaptureDatamanagerConfig
    train_dataset: PhotoDataset
    eval_dataset: PhotoDataset

    def __init__(
        self,
        config: CaptureDatamanagerConfig,
        device: torch.device | str = "cpu",
        test_mode: Literal["test", "val", "inference"] = "val",
        world_size: int = 1,
        local_rank: int = 0,
    ) -> None:
        # The base class's constructor would run a dataparser of its own.
        self.config, self.device, self.test_mode = config, device, test_mode
        self.world_size, self.local_rank = world_size, local_rank
        self.capture = config.read()
        training, held_out = self.capture.photos.training(), self.capture.photos.held_out()
        self.train_dataset = PhotoDataset(training, self.capture.frame)
        self.eval_dataset = PhotoDataset(held_out, self.capture.frame) if len(held_out) else self.train_dataset
        self.train_dataparser_outputs = self.train_dataset._dataparser_outputs
        self.train_cameras = self.train_dataset.cameras
        self.train_unseen_cameras = self.sample_train_cameras()
        self.eval_unseen_cameras = list(range(len(self.eval_dataset)))
        DataManager.__init__(self)

    def _load_images(self, split: Literal["train", "eval"], cache_images_device: str) -> Any:
        """Stands in for the base class's list of every decoded photo."""
        return self.train_dataset if split == "train" else self.eval_dataset

    @property
    def fixed_indices_eval_dataloader(self) -> Any:
        """Reads as it goes. The viewer touches every property, and the base class's decodes all held-out photos."""
        return FixedIndicesEvalDataloader(self.eval_dataset, device=self.device)

    def get_datapath(self) -> Path:
        return self.config.data or self.config.dataparser.data

    def get_train_rays_per_batch(self) -> int:
        camera = self.train_dataset.photos.views[0].camera
        return camera.width * camera.height
