"""The CUDA back end's own code, run on a CPU with gsplat's three kernels replaced by plain torch.

This finds mistakes in our glue without a GPU. It says nothing of gsplat's kernels or of devices.
"""

import gsplat
import torch
from gsplat.cuda._torch_impl import _spherical_harmonics

from perceptual_laga import compute
from perceptual_laga.compute import cuda, interface
from perceptual_laga.splat.camera import Camera
from tests.compute import reference
from tests.compute.test_render import error, leaves


def rasterization(means, quats, scales, opacities, values, poses, intrinsics, width, height, tile_size, **_):
    """The whole image is one tile."""
    (fx, _, cx), (_, fy, cy), _ = intrinsics[0].tolist()
    camera = Camera(poses[0], fx, fy, cx, cy, width, height)
    centres, depths, conics = (field.float()[None] for field in reference.project(means, quats, scales, camera))
    order = depths[0].argsort()
    order = order[depths[0, order] > 0.01]
    offsets, alphas = reference.alphas_of(centres[0], conics[0], opacities, width, height)
    if offsets.requires_grad:
        offsets.register_hook(lambda gradient: setattr(centres, "absgrad", gradient.abs().sum(dim=(0, 1))[None]))
    weights = reference.weights_of(alphas[..., order])
    meta = {"means2d": centres, "conics": conics, "opacities": opacities[None], "tile_size": tile_size}
    meta |= {"isect_offsets": torch.zeros(1, 1, 1).int(), "flatten_ids": order, "radii": reference.radii(conics)}
    return (weights @ values[order])[None], weights.sum(dim=2)[None, ..., None], meta


def indices_in_range(start, end, light, centres, conics, opacities, width, height, tile_size, _, order):
    batch = order[start * tile_size**2 : end * tile_size**2]
    alphas = reference.alphas_of(centres[0], conics[0], opacities[0], width, height)[1][..., batch]
    pixel, rank = reference.weights_of(alphas, light[0, ..., None]).flatten(0, 1).nonzero().T
    return batch[rank], pixel, torch.zeros_like(pixel)


def results():
    gaussians, camera = reference.random_scene(5, 400, 30, 20)
    inputs, extra = leaves(gaussians), torch.linspace(0, 1, 400)[:, None].requires_grad_()
    rendering = compute.render(inputs, camera, extra=extra, background=torch.tensor([0.2, 0.4, 0.6]))
    _, by_image = compute.image_loss(rendering.image, torch.zeros(4, 20, 30), compute.LossWeights(0.7, 0.2, 0.1))
    tensors = inputs.tensors() | {"extra": extra}
    found = dict(zip(tensors, torch.autograd.grad(rendering.image, list(tensors.values()), by_image), strict=True))
    seen, heaviest = rendering.footprints(), compute.heaviest(gaussians, camera, 3)
    for name in ("gradient", "absolute_gradient", "weight"):
        found[name] = getattr(seen, name)
    inputs.features_dc.grad = found["features_dc"]
    compute.adam([inputs.features_dc], 0.1, inputs.device).step()
    return found | {
        "image": rendering.image,
        "depth": compute.render(gaussians, camera, color=False, depth=True).image,
        "summed": compute.summed_weights(gaussians, camera),
        "heaviest": heaviest.weights * (1 + heaviest.ids),
        "stepped": inputs.features_dc,
    }


def test_it_gives_what_the_cpu_back_end_gives(monkeypatch):
    expected = results()
    monkeypatch.setattr(interface, "_backend", lambda device: cuda)
    monkeypatch.setattr(gsplat, "rasterization", rasterization)
    monkeypatch.setattr(gsplat, "rasterize_to_indices_in_range", indices_in_range)
    monkeypatch.setattr(gsplat, "spherical_harmonics", _spherical_harmonics)
    for name, actual in results().items():
        assert error(actual, expected[name]) < 1e-2, name
