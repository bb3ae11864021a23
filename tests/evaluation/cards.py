"""A scene whose every score can be worked out by hand: flat cards, with a Gaussian on each pixel that they cover.

Its answers come from the objects' names and not from a model, so that the tests see the scoring alone.
"""

import io
import json

import numpy as np
import torch
from PIL import Image

from perceptual_laga.language.field import Baselines, Descriptors, LanguageField, Objects, Sightings
from perceptual_laga.scene import Scene, Selection
from perceptual_laga.splat.camera import Camera
from perceptual_laga.splat.gaussians import SH_C0, Gaussians
from perceptual_laga.splat.lens import Lens
from perceptual_laga.splat.view import Frame, View

WIDTH, HEIGHT = 64, 48
LENS = Lens(50.0, 50.0, WIDTH / 2, HEIGHT / 2, WIDTH, HEIGHT)
CAMERA = Camera(torch.eye(4), 50.0, 50.0, WIDTH / 2, HEIGHT / 2, WIDTH, HEIGHT)
CHAIR, TABLE, WALL = (10, 10, 29, 29), (20, 10, 39, 29), (0, 0, WIDTH - 1, HEIGHT - 1)
"""(left, top, right, bottom), ends included. The chair hides half of the table."""
SEEN_TABLE = (30, 10, 39, 29)


class NamedScene(Scene):
    def query_many(self, texts):
        return [Selection.of(self, [id for id, name in enumerate(self.field.names) if name == text]) for text in texts]

    def classify(self, texts):
        best = torch.full((len(self.gaussians),), -1)
        for index, selection in enumerate(self.query_many(texts)):
            best[selection.chosen] = index
        return best


def dots(means, radius, colors):
    count = len(means)
    quats = torch.tensor([1.0, 0, 0, 0]).repeat(count, 1)
    scales, opacities = torch.full((count, 3), radius).log(), torch.full((count, 1), 9.0)
    return Gaussians(means, scales, quats, opacities, (colors - 0.5) / SH_C0, torch.zeros(count, 0, 3))


def field_of(names, membership, owners=None, embeddings=None, levels=None):
    """Each sighting is a descriptor of its own, and its thumbnail is a red square."""
    owners = torch.arange(len(names)) if owners is None else torch.tensor(owners)
    embeddings = torch.eye(len(owners)) if embeddings is None else embeddings
    jpeg = io.BytesIO()
    Image.new("RGB", (8, 8), "red").save(jpeg, "JPEG")
    thumbnails = [torch.tensor(list(jpeg.getvalue()), dtype=torch.uint8)] * len(owners)
    objects = Objects.of(
        list(membership), membership.shape[1], torch.tensor(levels or [0] * len(names)), torch.full((len(names),), -1)
    )
    sightings = Sightings(owners, ["a.jpg"] * len(owners), torch.ones(len(owners)), owners < 0, embeddings, thumbnails)
    descriptors = Descriptors(owners, embeddings, torch.ones(len(owners)), torch.arange(len(owners)))
    return LanguageField(
        "none",
        "vocabulary",
        objects,
        list(names),
        sightings,
        descriptors,
        Baselines(torch.zeros(len(names)), 0.0, 1.0, embeddings[:0]),
    )


def card_scene(photos=("a.jpg",), lens=LENS, frame=None, **field):
    cards = []
    for depth, box in enumerate([CHAIR, TABLE, WALL], start=2):
        pixels = torch.from_numpy(np.argwhere(mask_of(box))).flip(1) + 0.5
        cards.append(depth * CAMERA.directions(pixels))
    owner = torch.cat([torch.full((len(card),), index) for index, card in enumerate(cards)])
    membership = owner == torch.arange(3)[:, None]
    views = [View(name, lens.pinhole(torch.eye(4)), lens, False) for name in photos]
    gaussians = dots(torch.cat(cards), 1e-3, torch.eye(3)[owner])
    return NamedScene(
        gaussians, views, frame or Frame.identity(), field_of(["chair", "table", "wall"], membership, **field)
    )


def mask_of(box):
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[box[1] : box[3] + 1, box[0] : box[2] + 1] = True
    return mask


def write_lerf(folder, things, photo="a.jpg", scale=1):
    """`things` are (query, box) pairs."""
    objects = []
    for query, box in things:
        left, top, right, bottom = (np.add(box, (0, 0, 1, 1)) * scale - (0, 0, 1, 1)).tolist()
        polygon = [[left, top], [right, top], [right, bottom], [left, bottom]]
        objects.append({"category": query, "segmentation": polygon, "bbox": [left, top, right, bottom]})
    info = {"name": photo, "width": WIDTH * scale, "height": HEIGHT * scale}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{photo.replace('/', '-')}.json").write_text(json.dumps({"info": info, "objects": objects}))
    return folder


def write_3d_ovs(folder, masks, photo="a"):
    (folder / photo).mkdir(parents=True)
    (folder / "classes.txt").write_text("\n".join(masks))
    for name, mask in masks.items():
        Image.fromarray(mask).convert("RGBA").save(folder / photo / f"{name}.png")
    return folder


def write_scannet(path, points, labels):
    """With ScanNet's own properties, and a face."""
    columns = [(name, "<f4") for name in "xyz"] + [(name, "u1") for name in ("red", "green", "blue", "alpha")]
    rows = np.zeros(len(points), [*columns, ("label", "<u2")])
    (rows["x"], rows["y"], rows["z"]), rows["label"] = np.asarray(points).T, labels
    kinds = {"<f4": "float", "u1": "uchar"}
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(rows)}"]
    header += [f"property {kinds[kind]} {name}" for name, kind in columns] + ["property ushort label"]
    header += ["element face 1", "property list uchar int vertex_indices", "end_header\n"]
    path.write_bytes("\n".join(header).encode() + rows.tobytes() + b"\3" + np.arange(3, dtype="<i4").tobytes())
    return path
