"""Some of a scene's Gaussians, and all that can be done with them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np
import torch
from jaxtyping import Bool, Float, Int32
from torch import Tensor

from perceptual_laga import compute
from perceptual_laga.errors import InputError
from perceptual_laga.language.field import LEVELS
from perceptual_laga.language.query import Answer
from perceptual_laga.progress import Progress
from perceptual_laga.scene import media
from perceptual_laga.scene.framing import Framing
from perceptual_laga.scene.inventory import Box, SceneObject
from perceptual_laga.scene.look import Look, Picture
from perceptual_laga.splat.camera import Camera
from perceptual_laga.splat.ply import write_ply
from perceptual_laga.splat.spz import write_spz
from perceptual_laga.splat.transform import export_origin, to_capture

if TYPE_CHECKING:
    from perceptual_laga.scene.scene import Scene

Style = Literal["highlight", "heat", "isolate", "hide", "objects"]

_CANDIDATES = 5
_GAUSSIANS_IN_A_PIXEL = 8


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """A mask over a scene's Gaussians. It is false when empty, and combines with others by `|`, `&` and `-`."""

    scene: "Scene"
    chosen: Bool[Tensor, "gaussians"]
    """On the CPU."""
    ids: tuple[int, ...]
    """Those of `objects`."""
    scores: Float[Tensor, "objects"] | None = None
    """Of all the scene's objects, if a query or a pixel chose among them."""
    answer: Answer | None = None

    @classmethod
    def of(cls, scene: "Scene", ids: Iterable[int], scores: Float[Tensor, "objects"] | None = None) -> "Selection":
        unique = list(dict.fromkeys(ids))
        return cls(scene, scene.field.objects.gaussians_of(unique), tuple(unique), scores)

    @classmethod
    def matching(cls, scene: "Scene", answer: Answer, strictness: float) -> "Selection":
        if not 0 <= strictness <= 1:
            raise InputError(f"The strictness is {strictness}. Give a number from 0 to 1.")
        return replace(cls.of(scene, answer.matches(strictness), answer.scores.cpu()), answer=answer)

    @classmethod
    def cut(cls, scene: "Scene", chosen: Bool[Tensor, "gaussians"], ids: Iterable[int]) -> "Selection":
        """Any Gaussians, with those of `ids` that they leave whole as its objects."""
        whole = scene.inventory.within(chosen).tolist() if scene.has_language else []
        return cls(scene, chosen, tuple(id for id in dict.fromkeys(ids) if whole[id]))

    # What it holds

    @property
    def objects(self) -> list[SceneObject]:
        """Best first. After `|`, `&` or `-`, the objects of either side that are still whole."""
        return self._described(self.ids)

    @property
    def candidates(self) -> list[SceneObject]:
        """The few objects that fit a query best, whether or not they match it."""
        return self._described(self.answer.ranked()[:_CANDIDATES] if self.answer is not None else [])

    @property
    def box(self) -> Box:
        self._require("has no box")
        return Box.around(self.scene.gaussians, self.chosen.nonzero()[:, 0], self.scene.frame)

    def __len__(self) -> int:
        """The number of Gaussians."""
        return int(self.chosen.count_nonzero())

    def __repr__(self) -> str:
        return f"<Selection of {len(self)} Gaussians and {len(self.ids)} objects>"

    # Other selections

    def __or__(self, other: "Selection") -> "Selection":
        return self._combined(other, torch.logical_or)

    def __and__(self, other: "Selection") -> "Selection":
        return self._combined(other, torch.logical_and)

    def __sub__(self, other: "Selection") -> "Selection":
        return self._combined(other, lambda mine, theirs: mine & ~theirs)

    def whole(self) -> "Selection":
        """One step up: what each object is a part of. An object that is part of nothing stays."""
        ids = [found.id if found.parent is None else found.parent for found in self.objects]
        return Selection.of(self.scene, ids, self.scores)

    def parts(self) -> "Selection":
        """One step down: each object's parts. An object that has none stays."""
        parents = self.scene.field.objects.parents
        ids = [part for id in self.ids for part in (parents == id).nonzero()[:, 0].tolist() or [id]]
        if (scores := self.scores) is not None:
            ids.sort(key=lambda id: -float(scores[id]))
        return Selection.of(self.scene, ids, scores)

    def with_strictness(self, strictness: float) -> "Selection":
        """The same query at another strictness, without asking the model again."""
        if self.answer is None:
            raise InputError("Only the direct result of a query has a strictness.")
        return Selection.matching(self.scene, self.answer, strictness)

    def at_pixel(self, view: str | Camera, x: float, y: float, level: str = "whole") -> "Selection":
        """As `Scene.at_pixel`, in a picture of this selection alone."""
        camera = self.scene.pixel_camera(view, x, y)
        compute.require(self.scene.gaussians.device)
        seen = compute.heaviest(self.look("isolate").gaussians, camera, _GAUSSIANS_IN_A_PIXEL)
        return self.scene.elect(seen.ids.flatten().cpu(), seen.weights.flatten().cpu(), level)

    # Pictures

    def mask(self, view: str | Camera, isolated: bool = False) -> Bool[np.ndarray, "height width"]:
        """The pixels where the selection is seen, or with `isolated`, where it would be if nothing else were there."""
        gaussians = self.look("isolate").gaussians if isolated else None
        return (self.scene.blend(view, self.chosen[:, None], gaussians)[0] > 0.5).numpy()

    def heat_map(self, view: str | Camera) -> Float[np.ndarray, "height width"]:
        """From 0 to 1: how well what each pixel shows fits the query, match or not."""
        return self.scene.blend(view, self._heat()[:, None])[0].clamp(0, 1).numpy()

    def render(self, view: str | Camera, style: Style = "highlight") -> Picture:
        return self.scene.render(view, self.look(style))

    def look(self, style: Style) -> Look:
        """A style made ready for many calls of `Scene.render`."""
        gaussians = self.scene.gaussians
        match style:
            case "highlight":
                return Look.highlight(gaussians, self.chosen)
            case "heat":
                return Look.heat(gaussians, self._heat())
            case "isolate":
                return Look(gaussians).only(self.chosen)
            case "hide":
                return Look(gaussians).only(~self.chosen)
            case "objects":
                return Look.by_object(gaussians, self.scene.inventory.smallest(self.ids).where(self.chosen, -1))
        raise InputError(f"'{style}' is not a style. Use one of {', '.join(get_args(Style))}.")

    def viewpoint(self) -> Camera:
        """A camera that frames the selection, from the side of its best object's clearest photo."""
        return self.framing().camera()

    def orbit(self, frames: int = 120) -> list[Camera]:
        """A loop of cameras round the selection, or to and fro if the photos saw only one side of it."""
        return self.framing().orbit(frames)

    def framing(self) -> Framing:
        box, frame = self.box, self.scene.frame
        centre = frame.to_training(torch.from_numpy(box.centre)).float()
        cameras = [view.camera for view in self.scene.views.values()]
        photo = self.scene.views[self.objects[0].photo].camera if self.ids else cameras[0]
        return Framing(centre, float(np.linalg.norm(box.size)) / 2 * frame.scale, photo, cameras)

    # Files

    def export(self, path: str | PathLike[str]) -> None:
        """Writes the selected Gaussians as a .ply or .spz file, in the capture's coordinates."""
        path, origin = Path(path), export_origin(self.scene.frame)
        media.check_suffix(path, *media.SPLATS)
        kind = path.suffix.lower()
        if kind == ".spz" and any(origin):
            raise InputError(f"{path} cannot hold positions as far from zero as this capture's. Export a .ply.")
        self._require(f"cannot be exported to {path}")
        gaussians = self.scene.gaussians if self.chosen.all() else self.scene.gaussians[self.chosen.nonzero()[:, 0]]
        gaussians = to_capture(gaussians, self.scene.frame, origin)
        if kind == ".ply":
            write_ply(path, gaussians, origin)
        else:
            write_spz(path, gaussians)

    def object_ids(self) -> Int32[np.ndarray, "n 3"]:
        """For each Gaussian, in the order of `export`: the ids of its whole, its part and its subpart, or -1."""
        inventory, levels = self.scene.inventory, self.scene.field.objects.levels
        columns = [inventory.smallest((levels == level).nonzero()[:, 0].tolist()) for level in range(len(LEVELS))]
        return torch.stack(columns, dim=1)[self.chosen].numpy()

    def save_masks(self, folder: str | PathLike[str], isolated: bool = False) -> None:
        """Writes every photo's `mask`, white on black: that of cam0/1.jpg goes to `folder`/cam0/1.jpg.png."""
        for name in Progress().track(self.scene.photo_names, "Writing masks"):
            media.write_picture(Path(folder) / f"{name}.png", self.mask(name, isolated))

    def save_orbit(self, path: str | PathLike[str], style: Style = "highlight", seconds: float = 4.0) -> None:
        """Writes an .mp4 video of one `orbit`."""
        look, cameras = self.look(style), self.orbit(max(1, round(seconds * media.FRAMES_A_SECOND)))
        frames = (self.scene.render(camera, look).color for camera in Progress().track(cameras, "Rendering"))
        media.write_video(Path(path), frames)

    def _described(self, ids: Iterable[int]) -> list[SceneObject]:
        scores = self.scores
        return [SceneObject(self.scene.inventory, id, None if scores is None else float(scores[id])) for id in ids]

    def _heat(self) -> Float[Tensor, "gaussians"]:
        return self.chosen.float() if self.scores is None else self.scene.field.objects.spread(self.scores).clamp_min(0)

    def _combined(self, other: "Selection", operation: Callable[[Tensor, Tensor], Tensor]) -> "Selection":
        if not isinstance(other, Selection):
            return NotImplemented
        if other.scene is not self.scene:
            raise InputError("These selections are of different scenes. Load the run once, and select from that.")
        return Selection.cut(self.scene, operation(self.chosen, other.chosen), self.ids + other.ids)

    def _require(self, consequence: str) -> None:
        if not self:
            raise InputError(f"The selection is empty, so it {consequence}. Check it with `if selection:` first.")
