"""A splat, the cameras of its photos and its language field, and every way to select from them."""

import contextlib
import difflib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float, Float64, Int
from numpy.typing import ArrayLike
from PIL import Image, ImageOps
from torch import Tensor

from perceptual_laga import compute
from perceptual_laga.errors import InputError
from perceptual_laga.language.field import LEVELS, LanguageField
from perceptual_laga.language.query import Matcher
from perceptual_laga.scene import framing, run
from perceptual_laga.scene.inventory import Box, Inventory, SceneObject
from perceptual_laga.scene.look import Look, Picture, Planes
from perceptual_laga.scene.selection import Selection
from perceptual_laga.splat.camera import Camera
from perceptual_laga.splat.gaussians import Gaussians
from perceptual_laga.splat.images import opened
from perceptual_laga.splat.view import Frame, View

_NEIGHBOURS = 8
"""The Gaussians that vote on which object a point belongs to."""


class Scene:
    """A trained scene. It never changes: a query or an edit gives a `Selection`, which is a mask over it.

    Positions that go in and come out are in the capture's coordinates. Wherever a `view` is asked for, give a photo's
    name, for a result that is aligned with that file, or a camera from `camera` or `look_at`.
    """

    def __init__(
        self, gaussians: Gaussians, views: Sequence[View], frame: Frame, field: LanguageField | None = None
    ) -> None:
        if field is not None and len(field.objects.cells) != len(gaussians):
            raise InputError("The language field was built on other Gaussians. Train the language stage again.")
        self.gaussians = gaussians
        """In the training frame, as the views' cameras are."""
        self.views = {view.name: view for view in views}
        self.frame = frame
        self._field = field

    @classmethod
    def load(cls, path: str | PathLike[str], device: str | torch.device | None = None) -> "Scene":
        """Opens a run, given its folder or its config.yml, on CUDA if there is one unless `device` says otherwise."""
        folder = run.find_run(Path(path))
        splat = run.load_splat(folder)
        gaussians = splat.gaussians.map(lambda tensor: tensor.to(device or compute.default_device()))
        return cls(gaussians, splat.views, splat.frame, run.load_language(folder, splat))

    # What the scene holds

    @property
    def has_language(self) -> bool:
        return self._field is not None

    @property
    def field(self) -> LanguageField:
        if self._field is None:
            raise InputError(
                "This run has no language field: it is a perceptual-splatfacto run, or its language stage has not "
                "ended. Let it finish, or add language with `ns-train perceptual-laga --data DIR --pipeline.splat RUN`."
            )
        return self._field

    @cached_property
    def inventory(self) -> Inventory:
        return Inventory(self.field, self.gaussians, self.frame)

    @property
    def objects(self) -> list[SceneObject]:
        """Every object at every level, by id."""
        return [SceneObject(self.inventory, id) for id in range(len(self.field.objects))]

    @property
    def photo_names(self) -> list[str]:
        return list(self.views)

    @property
    def up(self) -> Float64[np.ndarray, "3"]:
        """The mean of the photos' up directions: near the true one if they go round the scene."""
        return (framing.up_of([view.camera for view in self.views.values()]).double() @ self.frame.rotation).numpy()

    # Selecting

    @property
    def all(self) -> Selection:
        """Every Gaussian, also those that belong to no object."""
        tops = (self.field.objects.parents < 0).nonzero()[:, 0].tolist() if self.has_language else []
        return Selection(self, torch.ones(len(self.gaussians), dtype=torch.bool), tuple(tops))

    def query(self, text: str, negatives: Sequence[str] = (), strictness: float = 0.5) -> Selection:
        """The objects that `text` describes better than any of the `negatives`. False if there are none.

        Args:
            strictness: From 0 to 1. Higher gives fewer and surer matches.
        """
        return self.query_many([text], negatives, strictness)[0]

    def query_many(
        self, texts: Sequence[str], negatives: Sequence[str] = (), strictness: float = 0.5
    ) -> list[Selection]:
        """The same as asking each `query` alone, but faster."""
        answers = self._matcher.texts(_phrases(texts), _phrases(negatives))
        return [Selection.matching(self, answer, strictness) for answer in answers]

    def query_picture(self, picture: str | PathLike[str] | Image.Image, strictness: float = 0.5) -> Selection:
        """The objects that look like an example picture, which should show one thing."""
        with contextlib.nullcontext(picture) if isinstance(picture, Image.Image) else opened(Path(picture)) as image:
            image = ImageOps.exif_transpose(image).convert("RGBA")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        answer = self._matcher.picture(torch.from_numpy(np.array(image)[..., :3]).permute(2, 0, 1))
        return Selection.matching(self, answer, strictness)

    def classify(self, texts: Sequence[str]) -> Int[Tensor, "gaussians"]:
        """For each Gaussian, the index of the text that fits it best, or -1 if it belongs to no object."""
        return self._matcher.classify(_phrases(texts))

    def select(self, *ids: int) -> Selection:
        """The objects with these ids."""
        count = len(self.field.objects)
        if unknown := [id for id in ids if not 0 <= id < count]:
            raise InputError(f"There is no object {unknown[0]}. This scene's ids run from 0 to {count - 1}.")
        return Selection.of(self, ids)

    def at_pixel(self, view: str | Camera, x: float, y: float, level: str = "whole") -> Selection:
        """The object seen at column `x`, row `y`: at `level`, or else at the nearest level that has one there."""
        return self.all.at_pixel(view, x, y, level)

    def at_point(self, point: ArrayLike, level: str = "whole") -> Selection:
        """The object nearest to a 3D point."""
        owned = self.inventory.owned(slice(None)).nonzero()[:, 0]
        distances = (self.gaussians.means.cpu()[owned] - self.frame.to_training(_point(point)).float()).norm(dim=1)
        nearest = distances.topk(min(_NEIGHBOURS, len(owned)), largest=False)
        return self.elect(owned[nearest.indices], (nearest.values + 1e-9) ** -2, level)

    def in_box(self, box: Box) -> Selection:
        """The Gaussians whose centres lie in `box`. Its `objects` are those that lie wholly inside."""
        inside = torch.from_numpy(box.holds(self.frame.to_capture(self.gaussians.means).numpy(force=True)))
        return Selection.cut(self, inside, range(len(self.field.objects) if self.has_language else 0))

    def elect(self, rows: Int[Tensor, "n"], weights: Float[Tensor, "n"], level: str) -> Selection:
        """The object that weighted Gaussians vote for. Of those with much of the vote, the nearest to `level` wins.

        Gaussians that belong to no object vote for none, so that a glimpse of a thing behind them does not select it.
        """
        if level not in LEVELS:
            raise InputError(f"'{level}' is not a level. Use one of {', '.join(LEVELS)}.")
        votes = weights / weights.sum().clamp_min(1e-30)
        shares = self.inventory.totals(rows, votes).float()
        if not (shares > votes[~self.inventory.owned(rows)].sum()).any():
            return Selection.of(self, [])
        merit = shares - (self.field.objects.levels - LEVELS.index(level)).abs()
        return Selection.of(self, [int(merit.where(shares >= shares.max() / 2, -torch.inf).argmax())], shares)

    # Rendering

    def camera(self, pose: ArrayLike, width: int = 960, height: int = 720, fov: float = 50.0) -> Camera:
        """A pinhole camera.

        Args:
            pose: The 4x4 matrix from the camera's axes (x right, y down, z forward) to the capture's coordinates.
            fov: The vertical field of view, in degrees.
        """
        matrix = torch.tensor(np.asarray(pose, dtype=float))
        if matrix.shape != (4, 4) or not matrix.isfinite().all():
            raise InputError("A camera's pose must be a 4x4 matrix of finite numbers.")
        if not torch.allclose(matrix[:3, :3] @ matrix[:3, :3].T, torch.eye(3).double(), atol=1e-3):
            raise InputError("A camera's pose must be a rotation and a position, with no scale.")
        if min(width, height) < 1 or not 0 < fov < 180:
            raise InputError("A camera needs a width and height of 1 or more, and a fov between 0 and 180 degrees.")
        focal = height / 2 / math.tan(math.radians(fov) / 2)
        return Camera(self.frame.world_to_camera(matrix), focal, focal, width / 2, height / 2, width, height)

    def look_at(
        self, position: ArrayLike, target: ArrayLike, width: int = 960, height: int = 720, fov: float = 50.0
    ) -> Camera:
        """An upright `camera` at `position` that faces `target`."""
        pose = framing.aimed(_point(position), _point(target), torch.from_numpy(self.up))
        return self.camera(pose.numpy(), width, height, fov)

    def render(self, view: str | Camera, look: Look | None = None) -> Picture:
        """Colour, depth and alpha: of the plain scene, or of a selection's `look`."""
        look = look or Look(self.gaussians)
        white = self.gaussians.means.new_ones(3)
        planes = self._aligned(view, lambda camera: look.render(camera, white)[:5]).numpy()
        return Picture(planes[:3].transpose(1, 2, 0), planes[3] / self.frame.scale, planes[4])

    @torch.no_grad()
    def blend(
        self, view: str | Camera, values: Float[Tensor, "gaussians channels"], gaussians: Gaussians | None = None
    ) -> Planes:
        """Renders any values in place of colours, for the scene's Gaussians or for some of them. On the CPU."""
        drawn = self.gaussians if gaussians is None else gaussians
        extra = values.to(drawn.means)
        return self._aligned(view, lambda camera: compute.render(drawn, camera, color=False, extra=extra).image)

    def pixel_camera(self, view: str | Camera, x: float, y: float) -> Camera:
        """A camera that sees just one pixel of `view`."""
        optics = view if isinstance(view, Camera) else self._view(view).lens
        if not (0 <= x < optics.width and 0 <= y < optics.height):
            raise InputError(f"The pixel ({x}, {y}) lies outside the picture, which is {optics.width}x{optics.height}.")
        pixel = replace(optics, cx=optics.cx - int(x), cy=optics.cy - int(y), width=1, height=1)
        return pixel if isinstance(pixel, Camera) else pixel.pinhole(self._view(str(view)).camera.world_to_camera)

    def _aligned(self, view: str | Camera, draw: Callable[[Camera], Planes]) -> Planes:
        compute.require(self.gaussians.device)
        if isinstance(view, Camera):
            return draw(view).cpu()
        photo = self._view(view)
        camera = photo.lens.covering(photo.camera)
        return photo.lens.distort(draw(camera), camera).cpu()

    def _view(self, name: str) -> View:
        if name not in self.views:
            similar = ", ".join(difflib.get_close_matches(str(name), self.views, cutoff=0))
            raise InputError(f"This scene has no photo named {name}. The most similar names are {similar}.")
        return self.views[name]

    @cached_property
    def _matcher(self) -> Matcher:
        return Matcher(self.field, self.gaussians.device)

    def __repr__(self) -> str:
        objects = len(self.field.objects) if self.has_language else "no"
        return f"<Scene of {len(self.gaussians)} Gaussians, {len(self.views)} photos and {objects} objects>"


def _phrases(texts: Sequence[str]) -> list[str]:
    """One string is one phrase, not a phrase for each letter."""
    return [texts] if isinstance(texts, str) else list(texts)


def _point(point: ArrayLike) -> Float64[Tensor, "3"]:
    tensor = torch.tensor(np.asarray(point, dtype=float))
    if tensor.shape != (3,) or not tensor.isfinite().all():
        raise InputError(f"{point!r} is not a point. Give three finite numbers.")
    return tensor
