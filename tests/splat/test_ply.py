import gsply
import numpy as np
import pytest
import torch

from perceptual_laga.errors import InputError
from perceptual_laga.splat.ply import read_ply, write_ply
from tests.compute.reference import random_scene

GAUSSIANS = random_scene(0, count=5, degree=1)[0]


def assert_same(actual, expected):
    for name, tensor in expected.tensors().items():
        assert torch.equal(vars(actual)[name], tensor), name


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    path = tmp_path_factory.mktemp("ply") / "sample.ply"
    write_ply(path, GAUSSIANS)
    return path


def columns_of(path):
    header, body = path.read_bytes().split(b"end_header\n")
    names = [line.split()[2] for line in header.decode().splitlines() if line.startswith("property")]
    return dict(zip(names, np.frombuffer(body, "<f4").reshape(-1, len(names)).T.copy(), strict=True))


def write_columns(path, columns, encoding="binary_little_endian", kind="float", newline="\n"):
    rows = np.stack(list(columns.values()), axis=1).astype("f8" if kind == "double" else "f4")
    header = ["ply", f"format {encoding} 1.0", "comment by hand", f"element vertex {len(rows)}"]
    header += [f"property {kind} {name}" for name in columns]
    header += ["element face 0", "property list uchar int vertex_indices", "end_header", ""]
    if encoding == "ascii":
        body = "".join(" ".join(map(repr, row)) + newline for row in rows.tolist()).encode()
    else:
        body = rows.byteswap().tobytes() if "big" in encoding else rows.tobytes()
    path.write_bytes(newline.join(header).encode() + body)
    return path


@pytest.mark.parametrize("degree", [0, 1, 2, 3])
def test_what_we_write_is_read_the_same_by_us_and_by_another_library(tmp_path, degree):
    gaussians = random_scene(degree, count=9000, degree=degree)[0]
    write_ply(tmp_path / "a.ply", gaussians, origin=(5e6, -0.25, 3.0))

    ours, theirs = read_ply(tmp_path / "a.ply"), gsply.plyread(tmp_path / "a.ply")

    assert_same(ours.gaussians, gaussians)
    assert ours.origin == (5e6, -0.25, 3.0)
    arrays = [theirs.means, theirs.scales, theirs.quats, theirs.opacities[:, None], theirs.sh0, theirs.shN]
    for array, tensor in zip(arrays, gaussians.tensors().values(), strict=True):
        assert np.array_equal(array, tensor)


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
@pytest.mark.parametrize(("kind", "newline"), [("float32", "\n"), ("double", "\r\n")])
def test_any_encoding_type_and_order_of_properties_is_read(sample, tmp_path, encoding, kind, newline):
    columns = dict(sorted(columns_of(sample).items())) | {"confidence": np.ones(5)}

    read = read_ply(write_columns(tmp_path / "a.ply", columns, encoding, kind, newline))

    assert_same(read.gaussians, GAUSSIANS)


def test_rows_with_nan_are_left_out_and_counted_but_solid_gaussians_stay(sample, tmp_path, caplog):
    columns = columns_of(sample)
    columns["f_rest_2"][1], columns["opacity"][3] = np.nan, np.inf

    read = read_ply(write_columns(tmp_path / "a.ply", columns)).gaussians

    assert torch.equal(read.means, GAUSSIANS.means[[0, 2, 3, 4]])
    assert read.opacities.isfinite().all()
    assert "Left out 1 " in caplog.text


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "no PLY header"),
        (lambda data: b"\x89PNG" + data, "no PLY header"),
        (lambda data: data[:-1], "more than it holds"),
        (lambda data: data.replace(b"vertex 5", b"vertex 5000000"), "more than it holds"),
        (lambda data: data.replace(b"vertex 5", b"vertex -5"), "does not begin with Gaussians"),
        (lambda data: data.replace(b"element vertex", b"element chunk 1\nelement vertex"), "uncompressed"),
        (lambda data: data.replace(b"float opacity", b"float alpha"), "lacks the properties opacity"),
        (lambda data: data.replace(b"f_rest_8", b"other"), "not spherical harmonics"),
    ],
)
def test_a_file_that_is_no_splat_is_refused_by_name(sample, tmp_path, damage, cause):
    (tmp_path / "bad.ply").write_bytes(damage(sample.read_bytes()))
    with pytest.raises(InputError, match=f"bad.ply .*{cause}"):
        read_ply(tmp_path / "bad.ply")
