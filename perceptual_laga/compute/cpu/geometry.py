"""The EWA projection of sixteen Gaussians at once, and its derivative. A `Triple` is a 3-vector in every lane."""

from typing import NamedTuple

from perceptual_laga.compute.cpu.jit import inline
from perceptual_laga.compute.cpu.lanes import LANES, Lanes, exp, load, maximum, minimum, sqrt, where
from perceptual_laga.compute.cpu.layout import Floats, Parameters, Pinhole

Triple = tuple[Lanes, Lanes, Lanes]
FIELDS = 11
"""The rows of a staging area: position 3, log scale 3, quaternion 4, opacity logit 1."""


@inline
def dot(a: Triple, b: Triple) -> Lanes:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Triple, b: Triple) -> Triple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def mix(s: Lanes, a: Triple, t: Lanes, b: Triple) -> Triple:
    return s * a[0] + t * b[0], s * a[1] + t * b[1], s * a[2] + t * b[2]


@inline
def _apply(rows: tuple[Triple, ...], a: Triple) -> Triple:
    return dot(rows[0], a), dot(rows[1], a), dot(rows[2], a)


@inline
def _apply_transposed(rows: tuple[Triple, ...], a: Triple) -> Triple:
    return mix(1, mix(a[0], rows[0], a[1], rows[1]), a[2], rows[2])


class Ellipse(NamedTuple):
    """Gaussians as a camera sees them. Their covariance on the image is [u; v] [u; v]^T."""

    direction: Triple
    """From the camera, of unit length."""
    distance: Lanes
    depth: Lanes
    tangents: tuple[Lanes, Lanes]
    """x / z and y / z in the camera's frame."""
    held: tuple[Lanes, Lanes]
    """The tangents, held near the image so that the Jacobian stays bounded."""
    jacobian: tuple[Triple, Triple]
    axes: tuple[Triple, Triple, Triple]
    """The principal axes in the world, as long as their standard deviations."""
    quaternion: tuple[Lanes, Triple]
    """Divided by its squared length."""
    u: Triple
    v: Triple
    opacity: Lanes


@inline
def stage(staged: Floats, lane: int, gaussians: Parameters, index: int) -> None:
    """Copies a Gaussian into one lane of `staged`, [FIELDS, LANES]."""
    for k in range(3):
        staged[k, lane] = gaussians.means[index, k]
        staged[3 + k, lane] = gaussians.scales[index, k]
    for k in range(4):
        staged[6 + k, lane] = gaussians.quats[index, k]
    staged[10, lane] = gaussians.opacities[index, 0]


@inline
def _hold(tangent: Lanes, focal: float, centre: float, size: int) -> Lanes:
    return maximum(minimum(tangent, (1.15 * size - centre) / focal), (-0.15 * size - centre) / focal)


@inline
def ellipse(staged: Floats, camera: Pinhole) -> Ellipse:
    eye, pose = camera.position, camera.rotation
    offset = load(staged, 0) - eye[0], load(staged, LANES) - eye[1], load(staged, 2 * LANES) - eye[2]
    distance = sqrt(dot(offset, offset))
    local = _apply(pose, offset)
    near, unit = 1 / local[2], 1 / distance
    tangents = local[0] * near, local[1] * near
    held = (
        _hold(tangents[0], camera.fx, camera.cx, camera.width),
        _hold(tangents[1], camera.fy, camera.cy, camera.height),
    )
    fx, fy = camera.fx * near, camera.fy * near
    jacobian = mix(fx, pose[0], -fx * held[0], pose[2]), mix(fy, pose[1], -fy * held[1], pose[2])

    sx, sy, sz = exp(load(staged, 3 * LANES)), exp(load(staged, 4 * LANES)), exp(load(staged, 5 * LANES))
    w, x, y, z = load(staged, 6 * LANES), load(staged, 7 * LANES), load(staged, 8 * LANES), load(staged, 9 * LANES)
    r = 1 / (w * w + x * x + y * y + z * z)
    t = 2 * r
    axes = (
        (sx * (1 - t * (y * y + z * z)), sx * t * (x * y + w * z), sx * t * (x * z - w * y)),
        (sy * t * (x * y - w * z), sy * (1 - t * (x * x + z * z)), sy * t * (y * z + w * x)),
        (sz * t * (x * z + w * y), sz * t * (y * z - w * x), sz * (1 - t * (x * x + y * y))),
    )
    return Ellipse(
        (offset[0] * unit, offset[1] * unit, offset[2] * unit),
        distance,
        local[2],
        tangents,
        held,
        jacobian,
        axes,
        (w * r, (x * r, y * r, z * r)),
        _apply(axes, jacobian[0]),
        _apply(axes, jacobian[1]),
        1 / (1 + exp(-load(staged, 10 * LANES))),
    )


@inline
def ellipse_gradient(
    e: Ellipse, camera: Pinhole, by_opacity: Lanes, by_centre: tuple[Lanes, Lanes], by_covariance: Triple, by_z: Lanes
) -> tuple[Triple, Triple, tuple[Lanes, ...], Lanes]:
    """The gradients by position, log scale, quaternion and opacity logit.

    `by_opacity` is by its logarithm, and `by_covariance` is twice the gradient by the entries xx, xy (once) and yy.
    """
    by_u = mix(by_covariance[0], e.u, by_covariance[1], e.v)
    by_v = mix(by_covariance[1], e.u, by_covariance[2], e.v)
    by_scale = (
        by_u[0] * e.u[0] + by_v[0] * e.v[0],
        by_u[1] * e.u[1] + by_v[1] * e.v[1],
        by_u[2] * e.u[2] + by_v[2] * e.v[2],
    )
    by_jx, by_jy = _apply_transposed(e.axes, by_u), _apply_transposed(e.axes, by_v)

    # The loss exerts a torque on the Gaussian, and the gradient by a quaternion q is (0, 2 torque) q / |q|^2.
    torque = mix(2, cross(by_jx, e.jacobian[0]), 2, cross(by_jy, e.jacobian[1]))
    real, imaginary = e.quaternion
    by_quaternion = (-dot(torque, imaginary), *mix(real, torque, 1, cross(torque, imaginary)))

    near, forward = 1 / e.depth, camera.rotation[2]
    by_x = camera.fx * (by_centre[0] - where(abs(e.tangents[0] - e.held[0]) > 0, 0, near * dot(by_jx, forward)))
    by_y = camera.fy * (by_centre[1] - where(abs(e.tangents[1] - e.held[1]) > 0, 0, near * dot(by_jy, forward)))
    by_z -= near * (by_x * e.tangents[0] + by_y * e.tangents[1] + by_scale[0] + by_scale[1] + by_scale[2])
    by_position = _apply_transposed(camera.rotation, (by_x * near, by_y * near, by_z))
    return by_position, by_scale, by_quaternion, by_opacity * (1 - e.opacity)
