"""The CPU kernels check no bounds, so here a new process compiles them with checks and gives them anything at all."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from perceptual_laga import compute
from tests.compute.reference import random_scene

CHECKED = os.environ.get("NUMBA_BOUNDSCHECK") == "1"
SIDES, ANYTHING = st.integers(1, 70), st.lists(st.floats(width=32), max_size=6)

if not CHECKED:

    def test_no_kernel_reads_or_writes_out_of_bounds():
        command = [sys.executable, "-m", "pytest", "-q", __file__]
        done = subprocess.run(command, env=os.environ | {"NUMBA_BOUNDSCHECK": "1"}, capture_output=True, text=True)
        assert done.returncode == 0 and "2 passed" in done.stdout, done.stdout + done.stderr

else:

    @settings(max_examples=400)
    @given(st.integers(0, 999), st.integers(0, 70), SIDES, SIDES, st.integers(0, 3), st.integers(0, 6), ANYTHING)
    def test_a_training_step_on_any_gaussians(seed, count, width, height, degree, extras, values):
        gaussians, camera = random_scene(seed, count, width, height, degree)
        generator, extra = torch.Generator().manual_seed(seed), torch.rand(count, extras)
        for tensor in (*gaussians.tensors().values(), extra):
            for value in values if tensor.numel() else ():
                tensor.view(-1)[torch.randint(tensor.numel(), (2,), generator=generator)] = value
            tensor.requires_grad_()
        rendering = compute.render(gaussians, camera, extra=extra, depth=seed % 2, sh_degree=seed % (degree + 1))
        image = rendering.image[:4]
        _, gradient = compute.image_loss(image, torch.rand(image.shape), compute.LossWeights(0.5, 0.3, 0.2))
        torch.autograd.backward([image, rendering.alpha], [gradient, torch.ones(height, width)])
        compute.adam([*gaussians.tensors().values(), extra], 0.1, gaussians.device).step()
        assert len(rendering.footprints().weight) == count
        assert compute.heaviest(gaussians, camera, 1 + seed % 8).ids.max() < max(count, 1)

    def test_that_the_checks_are_on():
        from perceptual_laga.compute.cpu.adam import _update

        rows = [np.zeros((2, 3), np.float32) for _ in range(4)]
        with pytest.raises(IndexError):
            _update(1, np.array([0, 2]), *rows, (0.1, 0.9, 0.99, 1e-8), np.zeros(1, np.bool_))
