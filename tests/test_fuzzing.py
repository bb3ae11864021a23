"""However a file is damaged, its reader gives a usable value or an `InputError`: no other error, hang or huge array."""

import json
import re
import shutil
from pathlib import Path
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from perceptual_laga import Scene
from perceptual_laga.errors import InputError
from perceptual_laga.evaluation.labels import read_labels
from perceptual_laga.plugin.checkpoint import Checkpoint, find_checkpoint
from perceptual_laga.plugin.data import read_capture
from perceptual_laga.splat.ply import read_ply
from tests.caps import capped
from tests.evaluation.cards import CHAIR, TABLE, card_scene, mask_of, write_3d_ovs, write_lerf, write_scannet
from tests.plugin.captures import as_blender, as_colmap, edited, seeds, write_seeds
from tests.splat.test_ply import columns_of, write_columns

pytestmark = pytest.mark.filterwarnings("ignore")

STORED = Path(__file__).parent / "stored/0.1.0"
WORDS = ["", "0", "-1", "1e-320", "1e308", "NaN", "Infinity", "9" * 30, "4000000000", "[" * 5000, "é", "\0", "\n", ".."]
VALUES = [
    None,
    True,
    0,
    -1,
    1e-320,
    1e30,
    1e308,
    10**400,
    np.nan,
    "",
    "7",
    "\0",
    "\ud800",
    "/",
    "a" * 5000,
    [],
    [[]],
    {},
]


def with_other_bytes(content, random):
    start = random.randrange(random.choice([len(content), min(len(content), 300)]))  # Headers matter most.
    count = random.randrange(9)
    new = random.choice([random.randbytes(count), b"\xff" * count, bytes(count), b""])
    return content[:start] + new + (content[start + count :] if random.random() < 0.9 else b"")


def with_another_word(content, random):
    word = random.choice(list(re.finditer(rb"[\w.+-]+", content))[: random.choice([40, None])])
    return content[: word.start()] + random.choice(WORDS).encode() + content[word.end() :]


def with_another_value(content, random):
    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield node, key
            yield from places(node[key])

    node, key = random.choice(list(places(tree := json.loads(content))))
    node[key] = random.choice(VALUES)
    if random.random() < 0.1:
        del node[key]
    return json.dumps(tree).encode()


def capture(folder):
    read = read_capture(folder, 32)
    matrices = [
        matrix for view in read.photos.views for matrix in (view.camera.world_to_camera, view.camera.intrinsics)
    ]
    assert all(tensor.isfinite().all() for tensor in [read.points, read.frame.origin, *matrices])
    assert 0 < read.frame.scale < np.inf
    for index in range(len(read.photos)):
        read.photos.load(index)


def labels(folder):
    read_labels(folder).matched(card_scene().views)


def splat(path):
    assert all(tensor.isfinite().all() for tensor in read_ply(path).gaussians.tensors().values())


def run(folder):
    assert len(Scene.load(folder).select(0)) == 42
    assert Checkpoint.load(find_checkpoint(folder)).step == 60


@pytest.fixture(scope="module")
def readers(tmp_path_factory):
    """For each folder of sound files, what reads it."""
    root, source = tmp_path_factory.mktemp("fuzzed"), STORED / "capture"
    with edited(source, root / "nerfstudio") as meta:
        meta |= {"k1": -0.1, "p1": 0.01, "applied_transform": np.eye(4)[:3].tolist()}
        meta["frames"][1]["mask_path"] = "mask.png"
        Image.new("L", (64, 48), 255).save(root / "nerfstudio/mask.png")
    with edited(source, root / "text-seeds") as meta:
        write_seeds(root / "text-seeds" / meta["ply_file_path"], *seeds(source))
    as_blender(source, root / "blender")
    as_colmap(source, root / "binary")
    (as_colmap(source, root / "text", suffix=".txt") / "test_list.txt").write_text("frame_00001.jpg\n")
    write_lerf(root / "lerf", [("chair", CHAIR), ("table", TABLE)])
    write_3d_ovs(root / "ovs", {"chair": mask_of(CHAIR), "table": mask_of(TABLE)})
    (root / "scan").mkdir()
    write_scannet(root / "scan/a.labels.ply", np.eye(3), [1, 2, 3])
    write_columns(root / "text.ply", columns_of(shutil.copy(STORED / "export.ply", root / "binary.ply")), "ascii")
    shutil.copytree(STORED / "runs/tabletop/perceptual-laga/finished", root / "run")
    kinds = dict.fromkeys(["nerfstudio", "text-seeds", "blender", "binary", "text"], capture)
    kinds |= {"lerf": labels, "ovs": labels, "scan": read_labels, "text.ply": splat, "binary.ply": splat, "run": run}
    for name, read in kinds.items():
        read(root / name)
    return root, kinds


@pytest.mark.parametrize(
    "pattern",
    [
        *("nerfstudio/transforms.json", "nerfstudio/*.ply", "nerfstudio/mask.png", "nerfstudio/images/*2.jpg"),
        *("text-seeds/*.ply", "blender/transforms_train.json", "text/test_list.txt"),
        *(f"{kind}/sparse/0/{part}.*" for kind in ("binary", "text") for part in ("cameras", "images", "points3D")),
        *("lerf/*.json", "ovs/classes.txt", "ovs/a/chair.png", "scan/*.ply", "text.ply", "binary.ply"),
        *("run/splat.pt", "run/language-*.pt", "run/*/*.ckpt"),
    ],
)
@given(seed=st.integers(0, 2**32))
def test_a_damaged_file_is_read_or_refused(readers, pattern, seed):
    (root, kinds), random, name = readers, Random(seed), pattern.split("/")[0]
    (path,) = root.glob(pattern)
    whole = path.read_bytes()
    damage = random.choice([with_other_bytes, with_another_word, *[with_another_value] * 3 * (path.suffix == ".json")])
    path.write_bytes(damage(whole, random))
    try:
        with capped():
            kinds[name](root / name)
    except InputError as refusal:
        assert not isinstance(refusal.__cause__, MemoryError)
    finally:
        path.write_bytes(whole)
