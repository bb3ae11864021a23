import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from perceptual_laga.splat.lens import Lens
from perceptual_laga.splat.view import Frame, View
from perceptual_laga.storage import Format


def frame_at(offset, scale, seed):
    rotation = torch.from_numpy(Rotation.random(random_state=seed).as_matrix())
    return Frame(rotation, torch.tensor([offset, -offset, 3.0], dtype=torch.float64), scale)


def test_views_and_frames_survive_storage(tmp_path):
    lens = Lens(70.0, 72.0, 41.0, 29.0, 80, 60, (-0.2, 0.05), (0.01, 0.0))
    view, frame = View("cam0/é 1.png", lens.pinhole(torch.rand(4, 4)), lens, True), frame_at(5e6 + 0.123, 0.2, 0)
    kind = Format("test", 1)
    kind.save(tmp_path / "file.pt", {"view": view.to_payload(), "frame": frame.to_payload()})
    stored = kind.load(tmp_path / "file.pt")
    assert repr(View.from_payload(stored["view"])) == repr(view)
    assert torch.equal(Frame.from_payload(stored["frame"]).to_capture(torch.ones(3)), frame.to_capture(torch.ones(3)))


@given(st.floats(-5e6, 5e6), st.floats(0.01, 100), st.integers(0, 99))
def test_a_frame_is_a_similarity_that_undoes_itself_far_from_zero(offset, scale, seed):
    frame, points = frame_at(offset, scale, seed), torch.eye(3, dtype=torch.float64)
    in_capture = frame.to_capture(points)
    assert torch.allclose(frame.to_training(in_capture), points, atol=1e-6)
    assert torch.allclose((in_capture - frame.origin).norm(dim=1) * scale, torch.ones(3).double())
