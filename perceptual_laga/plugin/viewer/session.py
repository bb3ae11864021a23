"""What a user has selected and edited in the viewer. It knows nothing of widgets."""

from dataclasses import dataclass, replace

from perceptual_laga.errors import InputError
from perceptual_laga.scene import Scene, SceneObject, Selection
from perceptual_laga.scene.look import Look
from perceptual_laga.splat.camera import Camera

STYLES = ("Highlight", "Heat map", "Colour by object")
LISTED = 5
_INVITATION = "Type what to find, or choose Click and then click an object."


@dataclass(frozen=True, eq=False)
class State:
    """Two masks over the scene, and what to say of them."""

    kept: Selection
    """The edited scene."""
    selection: Selection
    message: str
    clicked: bool = False

    @property
    def listed(self) -> list[SceneObject]:
        return (self.selection.objects or self.selection.candidates)[:LISTED]


class Session:
    """Each method is one thing that a user can do. A refusal is an `InputError`, and changes nothing."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.state = State(scene.all, scene.select(), _INVITATION)
        self._history: list[State] = []
        self._text = ""
        self._asked: Selection | None = None

    def search(self, text: str, strictness: float) -> None:
        """Selects the matches of `text`. The model is asked only if the text has changed."""
        if not text.strip():
            self.clear()
            return
        if self._asked is None or text != self._text:
            self._asked, self._text = self.scene.query(text), text
        found = self._asked.with_strictness(strictness)
        count = f"{len(found.ids)} {'match' if len(found.ids) == 1 else 'matches'}"
        self._select(found, f"{count} for “{text}”." if found else f"No match for “{text}”. These come nearest:")

    def clear(self) -> None:
        self._select(self.scene.select(), _INVITATION)

    def click(self, camera: Camera, x: float, y: float) -> None:
        """Selects the object at a pixel of the edited scene, at the level that the last click was stepped to."""
        level = self.state.selection.objects[0].level if self.state.clicked else "whole"
        found = self.state.kept.at_pixel(camera, x, y, level)
        if not found:
            raise InputError("There is no object there.")
        self._select(found, _described(found), clicked=True)

    def choose(self, id: int) -> None:
        """Selects an object, unless it is selected already."""
        if id not in self.state.selection.ids:
            found = self.scene.select(id)
            self._select(found, _described(found))

    def step_up(self) -> None:
        found = self._selection().whole()
        self._select(found, _described(found), self.state.clicked)

    def step_down(self) -> None:
        """Selects the selection's parts, or after a click, the one that was clicked on."""
        found = self._selection().parts()
        clicked = self.state.clicked and bool(found.objects[0].score)
        if clicked:
            found = Selection.of(self.scene, found.ids[:1], found.scores)
        self._select(found, _described(found), clicked)

    def isolate(self) -> None:
        self._edit(self.state.kept & self._selection(), "Isolated the selection.")

    def hide(self) -> None:
        self._edit(self.state.kept - self._selection(), "Hid the selection.")

    def undo(self) -> None:
        """Takes back the last edit."""
        if not self._history:
            raise InputError("There is no edit to undo.")
        self.state = self._history.pop()

    def selected(self) -> Selection:
        """What is left of the selection in the edited scene."""
        return self._selection() & self.state.kept

    def look(self, style: str) -> Look | None:
        """How to draw the scene in one of `STYLES`, or None for just as it is."""
        selection, kept = self.state.selection, self.state.kept
        if style == "Colour by object":
            look = self.scene.all.look("objects")
        elif style == "Heat map" and self.state.listed:
            look = selection.look("heat")
        elif selection:
            look = selection.look("highlight")
        else:
            return kept.look("isolate") if self._history else None
        return look.only(kept.chosen) if self._history else look

    def _selection(self) -> Selection:
        if not self.state.selection:
            raise InputError(f"Nothing is selected. {_INVITATION}")
        return self.state.selection

    def _select(self, selection: Selection, message: str, clicked: bool = False) -> None:
        self.state = replace(self.state, selection=selection, message=message, clicked=clicked)

    def _edit(self, kept: Selection, message: str) -> None:
        if not kept:
            raise InputError("That would leave nothing of the scene.")
        self._history.append(self.state)
        self.state = State(kept, self.scene.select(), message)


def _described(selection: Selection) -> str:
    first, *others = selection.objects
    return f"Selected {1 + len(others)} objects." if others else f"Selected {first.name}, a {first.level}."
