import pytest
import torch
from skimage import data
from torchmetrics.functional.image.lpips import _LPIPS
from torchvision.transforms.functional import gaussian_blur, to_tensor

from perceptual_laga.errors import InputError
from perceptual_laga.evaluation.lpips import VGG, Lpips
from perceptual_laga.language.models.files import ModelFiles, read_tensors


@pytest.fixture(scope="module")
def lpips():
    return Lpips("cpu")


@pytest.fixture(scope="module")
def photo():
    return to_tensor(data.chelsea())[:, 80:155, 130:231]


def test_it_agrees_with_torchmetrics_on_the_same_backbone(lpips, photo):
    reference = _LPIPS(net="vgg", pnet_rand=True)
    vgg = read_tensors(ModelFiles(VGG).weights("model.safetensors"))
    reference.net.load_state_dict({key: vgg[f"features.{key.partition('.')[2]}"] for key in reference.net.state_dict()})
    blurred = gaussian_blur(photo, 7)
    expected = float(reference(photo[None], blurred[None], normalize=True))
    assert lpips(photo, blurred) == pytest.approx(expected, abs=1e-4)


def test_the_distance_starts_at_zero_and_grows_with_blur(lpips, photo):
    same, slight, heavy = (lpips(photo, gaussian_blur(photo, size)) for size in (1, 3, 15))
    assert same == pytest.approx(0, abs=1e-6)
    assert 0.01 < slight < heavy < 1


def test_an_image_too_small_for_the_network_is_refused(lpips):
    assert lpips(torch.zeros(3, 16, 16), torch.ones(3, 16, 16)) > 0
    with pytest.raises(InputError, match="16 pixels"):
        lpips(torch.zeros(3, 15, 40), torch.ones(3, 15, 40))
