"""The query panel's widgets."""

import contextlib
import queue
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

import viser
from nerfstudio.viewer.viewer import Viewer

from perceptual_laga.errors import InputError
from perceptual_laga.plugin.viewer import flight, mdx
from perceptual_laga.plugin.viewer.session import LISTED, STYLES, Session
from perceptual_laga.plugin.viewer.source import Source
from perceptual_laga.scene import SceneObject, Selection
from perceptual_laga.scene.look import Look

_POLL_SECONDS = 0.25


class Panel:
    """One panel, shared by every tab.

    Callbacks only queue their work. One thread does it in order, so it needs no lock of its own, and never holds up
    training. The render threads read `look`, which is replaced whole.
    """

    def __init__(self, viewer: Viewer, source: Source) -> None:
        self.look: Look | None = None
        self._viewer = viewer
        self._source = source
        self._ready = False
        self._session: Session  # Once ready.
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._rows: list[viser.GuiButtonHandle] = []

        self._gui = gui = viewer.viser_server.gui
        self._folder = gui.add_folder("Objects", order=-1)  # Above nerfstudio's own controls.
        with self._folder:
            self._text = gui.add_text("Find", "")
            self._strictness = gui.add_slider("Strictness", 0.0, 1.0, 0.01, 0.5, marks=())
            self._style = gui.add_dropdown("Show", STYLES)
            self._add_buttons("Select", Click=self._await_click, Clear=lambda _: self._leave_query(Session.clear))
            self._add_buttons("Level", Up=lambda _: self._session.step_up(), Down=lambda _: self._session.step_down())
            self._add_buttons(
                "Edit",
                Isolate=lambda _: self._leave_query(Session.isolate),
                Hide=lambda _: self._leave_query(Session.hide),
            )
            self._add_buttons("History", Undo=lambda _: self._leave_query(Session.undo))
            self._add_buttons(
                "Download",
                Selection=lambda client: _download(client, self._session.selected(), "selection.ply"),
                Scene=lambda client: _download(client, self._session.state.kept, "scene.ply"),
            )
            self._status = gui.add_markdown("")
            self._thumbnails = gui.add_markdown("")

        # An event without a client is our own clearing of the box.
        self._text.on_update(lambda event: self._jobs.put(self._search) if event.client else None)
        self._strictness.on_update(lambda _: self._jobs.put(self._search) if self._text.value.strip() else None)
        self._style.on_update(lambda _: self._jobs.put(self._show))
        viewer.viser_server.on_client_connect(self._greet)
        threading.Thread(target=self._serve, name="query panel", daemon=True).start()

    def _add_buttons(self, label: str, **actions: Callable[[viser.ClientHandle], None]) -> None:
        group = self._gui.add_button_group(label, list(actions))
        group.value = ""  # viser reports a press only if it changes the group's value.

        @group.on_click
        def _(event: viser.GuiEvent) -> None:
            if event.client is not None and (action := actions.get(group.value)):
                group.value = ""
                self._queue(action, event)

    def _queue(self, action: Callable[[viser.ClientHandle], None], event: viser.GuiEvent) -> None:
        if self._ready and event.client is not None:
            self._jobs.put(partial(action, event.client))

    def _greet(self, client: viser.ClientHandle) -> None:
        """Starts a new tab at a photo, once the run has a scene. Loading it must not hold up viser's callback."""

        def place() -> None:
            with contextlib.suppress(InputError):
                flight.start_at_a_photo(client, self._source.scene())

        threading.Thread(target=place, daemon=True).start()

    # The working thread

    def _serve(self) -> None:
        self._session, self._ready = self._wait_for_language(), True
        self._jobs.put(self._warm_up)
        shown = None
        while True:
            job = self._jobs.get()
            try:
                job()
                if shown is not self._session.state:
                    shown = self._session.state
                    self._show()
            except InputError as error:
                self._say(str(error))
            except Exception as error:  # The panel must outlive one action's bug.
                traceback.print_exc()
                self._say(f"That failed: {error!r}. The terminal has the details.")

    def _wait_for_language(self) -> Session:
        while True:
            # A viewer that nobody opens should cost a run no memory.
            if self._viewer.viser_server.get_clients():
                try:
                    return Session(self._source.scene())
                except InputError as error:
                    self._say(str(error))
            time.sleep(_POLL_SECONDS)

    def _warm_up(self) -> None:
        """Loads the text model, so that the first words typed do not wait for it."""
        self._say("Loading the text model…")
        self._session.scene.query("object")
        self._say(self._session.state.message)

    def _search(self) -> None:
        # Reading the widgets now skips the keystrokes that piled up during the last search.
        self._session.search(self._text.value, self._strictness.value)

    def _await_click(self, client: viser.ClientHandle) -> None:
        """Listens for one click only, because viser stops the mouse from moving the camera while it listens."""
        self._say("Now click an object in the picture.")

        @client.scene.on_pointer_event("click")
        def _(event: viser.ScenePointerEvent) -> None:
            client.scene.remove_pointer_callback()
            self._jobs.put(partial(self._click, client, *event.screen_pos[0]))

    def _click(self, client: viser.ClientHandle, across: float, down: float) -> None:
        camera = flight.camera_of(self._viewer, client)
        with self._viewer.train_lock or contextlib.nullcontext():  # The renderer serves one thread at a time.
            self._leave_query(lambda session: session.click(camera, across * camera.width, down * camera.height))

    def _leave_query(self, action: Callable[[Session], None]) -> None:
        """Does something after which the text in the box would no longer describe the selection."""
        action(self._session)
        self._text.value = ""

    def _choose(self, id: int, client: viser.ClientHandle) -> None:
        self._session.choose(id)
        flight.fly_to(self._viewer, client, self._session.scene.select(id))

    def _show(self) -> None:
        self.look = self._session.look(self._style.value)
        self._viewer._trigger_rerender()
        state = self._session.state
        self._say(state.message)
        self._thumbnails.content = mdx.strip([found.crop for found in state.listed], LISTED)
        with self._viewer.viser_server.atomic(), self._folder:
            for row in self._rows:
                row.remove()
            self._rows = [self._add_row(found, scored=not state.clicked) for found in state.listed]

    def _add_row(self, found: SceneObject, scored: bool) -> viser.GuiButtonHandle:
        score = f" · {found.score:.2f}" if scored and found.score is not None else ""
        row = self._gui.add_button(f"{found.name} · {found.level} {found.id}{score}", color="gray")
        row.on_click(lambda event: self._queue(partial(self._choose, found.id), event))
        return row

    def _say(self, message: str) -> None:
        if (content := mdx.text(message)) != self._status.content:
            self._status.content = content


def _download(client: viser.ClientHandle, selection: Selection, name: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / name
        selection.export(path)
        client.send_file_download(name, path.read_bytes())
