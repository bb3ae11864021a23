import pytest
import torch

from perceptual_laga.language.models import pretrained


@pytest.fixture(scope="session")
def load_in():
    """Loads a model on the CPU in a given precision, whichever this processor would choose."""

    def load(dtype, loader, name):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(pretrained, "precision", lambda device: dtype)
            return loader(str(name), "cpu")

    return load


@pytest.fixture(params=["cpu", "cuda"], scope="module")
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param
