from dataclasses import replace

import gsply
import numpy as np
import pytest
import torch

from perceptual_laga.splat.spz import write_spz
from tests.compute.reference import random_scene


@pytest.mark.parametrize(("unit", "degree"), [(1, 3), (5000, 0)])
def test_gaussians_come_back_to_within_the_formats_steps_in_any_unit(tmp_path, unit, degree):
    gaussians = random_scene(0, degree=degree)[0]
    gaussians = replace(gaussians, means=unit * gaussians.means)

    write_spz(tmp_path / "a.spz", gaussians)
    read = gsply.read_spz(tmp_path / "a.spz")

    assert np.allclose(read.means, gaussians.means, atol=1e-5 * unit)
    assert np.allclose(read.scales, gaussians.scales, atol=1 / 16)
    assert torch.allclose(torch.tensor(read.opacities).sigmoid(), gaussians.opacities[:, 0].sigmoid(), atol=1 / 255)
    assert torch.cosine_similarity(torch.tensor(read.quats), gaussians.quats).abs().min() > 0.9999
    assert degree == 0 or np.allclose(read.shN, gaussians.features_rest, atol=1 / 16)
