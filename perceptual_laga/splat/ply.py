"""The PLY layout of the original 3DGS program, which nearly every splat tool reads and writes."""

import itertools
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch

from perceptual_laga.errors import InputError
from perceptual_laga.splat.gaussians import Gaussians
from perceptual_laga.splat.limits import check_gaussian_count
from perceptual_laga.splat.transform import ZERO, Point
from perceptual_laga.storage import atomic

logger = logging.getLogger(__name__)

_LONGEST_HEADER = 1 << 16
_ROWS_AT_ONCE = 1 << 13
_LARGEST_LOGIT = 20.0
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_C_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}
_TYPES = _C_TYPES | {"double": "f8"} | {np.dtype(code).name: code for code in [*_C_TYPES.values(), "f8"]}


@dataclass(frozen=True, eq=False)
class Ply:
    """What a splat PLY holds."""

    gaussians: Gaussians
    origin: Point = ZERO
    """To be added to every mean. A header comment carries it, for offsets that float32 cannot hold."""


@dataclass(frozen=True)
class _Header:
    is_text: bool
    count: int
    row: np.dtype
    origin: Point


def _properties(bands: int) -> dict[str, list[str]]:
    """The PLY properties of each tensor, in the usual order."""
    return {
        "means": ["x", "y", "z"],
        "normals": ["nx", "ny", "nz"],  # Always zero, but some viewers count on their place.
        "features_dc": [f"f_dc_{i}" for i in range(3)],
        "features_rest": [f"f_rest_{i}" for i in range(3 * bands)],
        "opacities": ["opacity"],
        "scales": [f"scale_{i}" for i in range(3)],
        "quats": [f"rot_{i}" for i in range(4)],
    }


def write_ply(path: Path, gaussians: Gaussians, origin: Point = ZERO) -> None:
    """Writes binary float32 rows, in the order of `gaussians`."""
    properties = _properties(gaussians.features_rest.shape[1])
    header = ["ply", "format binary_little_endian 1.0"]
    if any(origin):
        header.append("comment origin {!r} {!r} {!r}".format(*origin))
    header.append(f"element vertex {len(gaussians)}")
    header += [f"property float {name}" for names in properties.values() for name in names]
    with atomic(path) as draft, draft.open("wb") as file:
        file.write("\n".join([*header, "end_header\n"]).encode())
        for start in range(0, len(gaussians), _ROWS_AT_ONCE):
            columns = {name: tensor[start : start + _ROWS_AT_ONCE] for name, tensor in gaussians.tensors().items()}
            columns["normals"] = torch.zeros_like(columns["means"])
            columns["features_rest"] = columns["features_rest"].mT.flatten(1)  # All the red coefficients come first.
            rows = torch.cat([columns[name] for name in properties], dim=1)
            file.write(rows.numpy(force=True).astype("<f4", copy=False).data)


def read_ply(path: Path) -> Ply:
    """Reads a binary or text PLY, whatever the order and types of its properties. Rows that hold a NaN are left out."""
    try:
        with path.open("rb") as file:
            header = _read_header(file)
            parts = [_gaussians(rows).finite().tensors() for rows in _read_rows(file, header)]
        gaussians = Gaussians(**{name: torch.cat([part.pop(name) for part in parts]) for name in list(parts[0])})
        if not len(gaussians):
            raise ValueError("every Gaussian holds NaN or infinite values")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(
            f"{path} is not a usable splat: {error}. Export it again as an uncompressed 3DGS PLY."
        ) from error
    if lost := header.count - len(gaussians):
        logger.warning("Left out %d of the Gaussians in %s: they hold NaN or infinite values.", lost, path)
    return Ply(gaussians, header.origin)


def _read_header(file: BinaryIO) -> _Header:
    """Leaves `file` at the first row."""
    lines: list[list[str]] = []
    while lines[-1:] != [["end_header"]]:
        line = file.readline(_LONGEST_HEADER)
        lines.append(line.decode("utf-8-sig", "replace").split())
        if lines[0] != ["ply"] or not line or file.tell() > _LONGEST_HEADER:
            raise ValueError("it has no PLY header")

    encoding, origin = "", ZERO
    counts: dict[str, int] = {}
    columns: list[tuple[str, str]] = []
    for words in lines:
        match words:
            case ["format", name, _]:
                encoding = name
            case ["comment", "origin", x, y, z]:
                origin = (float(x), float(y), float(z))
            case ["element", name, count]:
                counts[name] = int(count)
            case ["property", *kind, name] if list(counts) == ["vertex"]:
                if " ".join(kind) not in _TYPES:
                    raise ValueError(f"its property {name!r} is not a number")
                columns.append((name, _TYPES[kind[0]]))
    if encoding not in _BYTE_ORDERS or not np.isfinite(origin).all():
        raise ValueError("its header is damaged")
    if not columns or counts["vertex"] < 1:
        raise ValueError("it does not begin with Gaussians")
    check_gaussian_count(counts["vertex"])
    row = np.dtype(columns).newbyteorder(_BYTE_ORDERS[encoding])  # type: ignore[arg-type]
    return _Header(encoding == "ascii", counts["vertex"], row, origin)


def _read_rows(file: BinaryIO, header: _Header) -> Iterator[np.ndarray]:
    """A few at a time, so that nothing is allocated on the header's word alone."""
    lines = filter(bytes.strip, file)
    for start in range(0, header.count, _ROWS_AT_ONCE):
        count = min(_ROWS_AT_ONCE, header.count - start)
        if header.is_text and (some := list(itertools.islice(lines, count))):
            rows = np.loadtxt(some, header.row, comments=None, ndmin=1)
        else:
            content = file.read(count * header.row.itemsize)
            rows = np.frombuffer(content, header.row, len(content) // header.row.itemsize)
        if len(rows) < count:
            raise ValueError(f"its header claims {header.count} Gaussians, more than it holds")
        yield rows


def _gaussians(rows: np.ndarray) -> Gaussians:
    present = rows.dtype.names or ()
    coefficients = sum(name.startswith("f_rest_") for name in present)
    if coefficients not in (0, 9, 24, 45):
        raise ValueError(f"its {coefficients} f_rest properties are not spherical harmonics of degree 3 or less")
    properties = _properties(coefficients // 3)
    del properties["normals"]
    if missing := [name for names in properties.values() for name in names if name not in present]:
        raise ValueError(f"it lacks the properties {', '.join(missing)}")

    tensors = {}
    for tensor, names in properties.items():
        columns = np.array([rows[name] for name in names], np.float32).reshape(len(names), len(rows))
        tensors[tensor] = torch.from_numpy(columns).T
    # Converters from 8-bit formats write an infinite logit for a solid Gaussian.
    tensors["opacities"] = tensors["opacities"].clamp(-_LARGEST_LOGIT, _LARGEST_LOGIT)
    tensors["features_rest"] = tensors["features_rest"].reshape(len(rows), 3, coefficients // 3).mT
    return Gaussians(**tensors).map(torch.Tensor.contiguous)
