"""nerfstudio's viewer on a run's folder alone. Unlike ns-viewer, it needs no photos and never runs config.yml."""

import threading
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from nerfstudio.cameras.cameras import Cameras
from nerfstudio.configs.base_config import LocalWriterConfig, LoggingConfig, ViewerConfig
from nerfstudio.data.scene_box import OrientedBox
from nerfstudio.models.splatfacto import SplatfactoModel, SplatfactoModelConfig
from nerfstudio.utils import writer
from nerfstudio.viewer.viewer import Viewer

from perceptual_laga import compute
from perceptual_laga.plugin.outputs import Outputs, draw
from perceptual_laga.plugin.viewer.queries import Queries
from perceptual_laga.scene.look import Look


class _StoredModel(SplatfactoModel):
    """As much of a model as the viewer asks for."""

    def populate_modules(self) -> None:
        self.queries = Queries()
        self.queries.attach(self.kwargs["run_folder"], compute.default_device())
        self.look = Look(self.queries.source.scene().gaussians)
        # The viewer reads these only to draw the seed points, which a stored run no longer has.
        self.gauss_params = self.look.gaussians.map(lambda tensor: tensor[:0]).tensors()

    def get_outputs_for_camera(self, camera: Cameras, obb_box: OrientedBox | None = None) -> Outputs:
        return self.queries.outputs(camera, obb_box, partial(draw, self.look, background=self.background_color))


def start(run_folder: Path, host: str, port: int) -> str:
    """Starts the viewer on threads of its own, at `port` or the next free one, and gives its address."""
    model = _StoredModel(SplatfactoModelConfig(), scene_box=None, num_train_data=0, run_folder=run_folder)
    compute.require(model.look.gaussians.device)
    # The viewer chooses its resolution from the frame times that it keeps in the writer.
    writer.setup_local_writer(LoggingConfig(local_writer=LocalWriterConfig(enable=False)), max_iter=0)
    viewer = Viewer(
        ViewerConfig(websocket_host=host, websocket_port=port, default_composite_depth=False),
        log_filename=run_folder / "viewer_log.txt",  # Never written: the viewer takes it to find config.yml.
        datapath=run_folder,
        pipeline=SimpleNamespace(model=model, datamanager=SimpleNamespace(includes_time=False)),  # type: ignore[arg-type]
        train_lock=threading.Lock(),
    )
    for button in (viewer.pause_train, viewer.hide_images):
        button.visible = False
    return f"http://{host}:{viewer.viser_server.get_port()}"
