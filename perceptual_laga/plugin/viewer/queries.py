"""The one hook through which a model answers queries."""

import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import cast, get_args

import torch
from nerfstudio.cameras.cameras import Cameras
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.viewer.render_state_machine import RenderStateMachine
from nerfstudio.viewer.viewer import Viewer
from nerfstudio.viewer.viewer_elements import ViewerControl
from torch import Tensor

from perceptual_laga.errors import InputError
from perceptual_laga.plugin.outputs import Outputs, draw
from perceptual_laga.plugin.refusals import reported
from perceptual_laga.plugin.viewer.panel import Panel
from perceptual_laga.plugin.viewer.source import Source
from perceptual_laga.progress import Progress
from perceptual_laga.scene.look import Look
from perceptual_laga.scene.selection import Style


class Queries(ViewerControl):
    """Gives the viewer its query panel, and ns-render outputs with names like "highlight:red mug".

    The viewer finds this among a model's public attributes. Answers come from the files in the run's folder, so the
    model's own Gaussians are never touched:

        self.queries = Queries()                                      # in populate_modules

        def get_outputs_for_camera(self, camera, obb_box=None):
            return self.queries.outputs(camera, obb_box, super().get_outputs_for_camera)

        model.queries.attach(run_folder, device, progress)            # once the folder is known
    """

    def __init__(self) -> None:
        self.source = Source()
        self._panel: Panel | None = None
        self._looks: dict[str, Look] = {}

    def attach(self, run_folder: Path, device: torch.device, progress: Progress | None = None) -> None:
        """Names the run, and the progress of the training that will give it a language field, if any will."""
        self.source.run_folder, self.source.device, self.source.progress = run_folder, device, progress

    def outputs(
        self, camera: Cameras, crop: OrientedBox | None, plain: Callable[[Cameras, OrientedBox | None], Outputs]
    ) -> Outputs:
        """What the panel has chosen to show, if the viewer is asking, and otherwise the model's `plain` outputs."""
        if self._panel is not None and isinstance(threading.current_thread(), RenderStateMachine):
            # The viewer aborts a frame by raising at any Python line, which would break an import or a compilation.
            sys.settrace(None)
            look, background = self._panel.look, cast(Tensor, self.viewer.get_model().background_color)
            return plain(camera, crop) if look is None else draw(look, camera, crop, background)
        outputs = plain(camera, crop)
        background = outputs["background"][0, 0]
        return _WithQueries(outputs, lambda name: draw(self._look(name), camera, crop, background)["rgb"])

    def _setup(self, viewer: Viewer) -> None:
        super()._setup(viewer)
        self._panel = Panel(viewer, self.source)

    def _look(self, name: str) -> Look:
        if name not in self._looks:
            style, _, text = name.partition(":")
            with reported():
                selection = self.source.scene().query(text)
                if not selection and style != "heat":
                    raise InputError(f"Nothing matches '{text}'. `perceptual-laga query` lists what comes nearest.")
            self._looks[name] = selection.look(cast(Style, style))
        return self._looks[name]


class _WithQueries(dict):
    """Outputs that also hold every "style:text", drawn when asked for. ns-render has no other way to pass us text."""

    def __init__(self, outputs: Outputs, draw_query: Callable[[str], Tensor]) -> None:
        super().__init__(outputs)
        self._draw_query = draw_query

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or str(name).startswith(tuple(f"{style}:" for style in get_args(Style)))

    def __missing__(self, name: str) -> Tensor:
        if name not in self:
            raise KeyError(name)
        return self._draw_query(name)
