import pytest

from perceptual_laga import InputError
from perceptual_laga.plugin.viewer.session import STYLES, Session
from tests.scene import toy
from tests.scene.toy import CARD, CUP, CUP_BOTTOM, CUP_CORNER, CUP_TOP, WALL

CAMERA = toy.views()[1].camera
ON_THE_CORNER, ON_THE_BOTTOM = (CAMERA, 72, 52), (CAMERA, 88, 68)


@pytest.fixture
def session():
    return Session(toy.scene())


def test_steps_down_follow_the_click_and_the_next_click_keeps_the_level(session):
    steps = [lambda: session.click(*ON_THE_CORNER), session.step_down, session.step_down, session.step_up]
    visited = []
    for step in [*steps, lambda: session.click(*ON_THE_BOTTOM)]:
        step()
        visited += session.state.selection.ids
    assert visited == [CUP, CUP_TOP, CUP_CORNER, CUP_TOP, CUP_BOTTOM]
    assert session.state.message == "Selected spoon, a part."


def test_edits_add_up_and_are_undone_one_by_one(session):
    everything = len(session.state.kept)
    session.click(*ON_THE_CORNER)
    session.hide()
    session.click(*ON_THE_CORNER)
    assert session.state.selection.ids == (WALL,)
    session.isolate()
    assert session.state.kept.ids == (WALL,)

    session.undo()
    assert len(session.state.kept) == everything - CARD
    session.undo()
    assert (len(session.state.kept), session.state.selection.ids) == (everything, (CUP,))
    with pytest.raises(InputError, match="no edit"):
        session.undo()


def test_the_last_of_the_scene_cannot_be_hidden(session):
    session.choose(CUP)
    session.isolate()
    session.choose(CUP)
    with pytest.raises(InputError, match="leave nothing"):
        session.hide()


@pytest.mark.parametrize("style", STYLES)
def test_what_is_hidden_stays_hidden_in_every_style(session, style):
    session.choose(CUP)
    session.hide()
    session.choose(WALL)
    depth = session.scene.render(CAMERA, session.look(style)).depth
    assert depth[60, 80] == pytest.approx(3.0 / toy.FRAME.scale, rel=0.01)
