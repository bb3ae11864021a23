"""Real spherical harmonics of degrees 1 to 3, in 3DGS's order and signs, at sixteen unit directions at once."""

from math import pi, sqrt

from perceptual_laga.compute.cpu.jit import inline
from perceptual_laga.compute.cpu.lanes import LANES, Lanes, load
from perceptual_laga.compute.cpu.layout import Floats

HIGHER = 15

_A = sqrt(3 / (4 * pi))
_B, _C = sqrt(15 / (4 * pi)), sqrt(5 / (16 * pi))
_D, _E, _F, _G = sqrt(35 / (32 * pi)), sqrt(105 / (4 * pi)), sqrt(21 / (32 * pi)), sqrt(7 / (16 * pi))


@inline
def harmonics(x: Lanes, y: Lanes, z: Lanes) -> tuple[Lanes, ...]:
    xx, yy, zz = x * x, y * y, z * z
    return (
        -_A * y,
        _A * z,
        -_A * x,
        _B * x * y,
        -_B * y * z,
        _C * (3 * zz - 1),
        -_B * x * z,
        _B / 2 * (xx - yy),
        -_D * y * (3 * xx - yy),
        _E * x * y * z,
        -_F * y * (5 * zz - 1),
        _G * z * (5 * zz - 3),
        -_F * x * (5 * zz - 1),
        _E / 2 * z * (xx - yy),
        -_D * x * (xx - 3 * yy),
    )


@inline
def harmonics_gradient(x: Lanes, y: Lanes, z: Lanes, weights: Floats) -> tuple[Lanes, Lanes, Lanes]:
    """The gradient of sum_k weights[k] * harmonics[k]. Only its part across the direction has meaning."""

    def g(k: int) -> Lanes:
        return load(weights, k * LANES)

    xy, xz, yz, split, polar = x * y, x * z, y * z, x * x - y * y, 5 * z * z - 1
    dx = -_A * g(2) + _B * (y * g(3) - z * g(6) + x * g(7)) - _F * polar * g(12)
    dx += _E * (yz * g(9) + xz * g(13)) - 3 * _D * (2 * xy * g(8) + split * g(14))
    dy = -_A * g(0) + _B * (x * g(3) - z * g(4) - y * g(7)) - _F * polar * g(10)
    dy += _E * (xz * g(9) - yz * g(13)) + 3 * _D * (2 * xy * g(14) - split * g(8))
    dz = _A * g(1) - _B * (y * g(4) + x * g(6)) + 6 * _C * z * g(5) + 3 * _G * polar * g(11)
    dz += _E * (xy * g(9) + 0.5 * split * g(13)) - 10 * _F * (yz * g(10) + xz * g(12))
    return dx, dy, dz
