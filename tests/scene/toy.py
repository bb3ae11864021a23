"""A scene whose objects are known exactly: three picture cards in front of a brick wall, on a floor that is no object.

Its embeddings are the real encoder's, so text finds the cards. In the training frame, z is up and the cards face -y.
"""

import functools
import io
import math
from dataclasses import replace

import numpy as np
import torch
from PIL import Image, ImageOps
from skimage import data

from perceptual_laga.language.field import Objects, Sightings
from perceptual_laga.language.models import load_encoder
from perceptual_laga.language.naming import name_objects
from perceptual_laga.language.settings import LanguageSettings
from perceptual_laga.progress import Progress
from perceptual_laga.scene import Scene, framing, run
from perceptual_laga.splat.gaussians import SH_C0, Gaussians
from perceptual_laga.splat.lens import Lens
from perceptual_laga.splat.view import Frame, View

ENCODER = "google/siglip2-base-patch16-224"
LEFT_CAT, CUP, RIGHT_CAT, WALL, CUP_TOP, CUP_BOTTOM, CUP_CORNER = range(7)
NAMES = ["cat", "coffee cup", "cat", "brick wall", "table", "spoon", "grain"]
SIDE, GRID = 0.5, 24
CARD = GRID**2
CENTRES = {LEFT_CAT: (-0.65, 0.0, 0.3), CUP: (0.0, 0.0, 0.3), RIGHT_CAT: (0.65, 0.0, 0.3)}
FRONT, DISTORTED = "a.1.jpg", "cam0/café 1.png"

_TURN = torch.tensor([[0, -0.3, 0.8], [0.3, 0, -0.5], [-0.8, 0.5, 0]], dtype=torch.float64)
FRAME = Frame(_TURN.matrix_exp(), torch.tensor([3.0, -2.0, 1.0], dtype=torch.float64), 0.25)


def in_capture(*point):
    return FRAME.to_capture(torch.tensor(point)).numpy()


def scene(language=True, frame=FRAME):
    return Scene(gaussians(), views(), frame, field() if language else None)


def save(folder, language=True):
    run.save_splat(folder, gaussians(), views(), FRAME)
    if language:
        run.save_language(folder, field())
    return folder


def views():
    plain = Lens(150.0, 150.0, 80.0, 60.0, 160, 120)
    barrel = Lens(300.0, 300.0, 150.0, 125.0, 321, 241, radial=(-0.25, 0.05))
    made = []
    for name, lens, angle in [("a.2.jpg", plain, -0.5), (FRONT, plain, 0.0), (DISTORTED, barrel, 0.4)]:
        position = torch.tensor([2.4 * math.sin(angle), -2.4 * math.cos(angle), 0.3])
        pose = framing.aimed(position, torch.tensor(CENTRES[CUP]), torch.tensor([0.0, 0.0, 1.0]))
        made.append(View(name, lens.pinhole(pose.inverse()).within(160), lens, held_out=False))
    return made


@functools.cache
def gaussians():
    cat, cup, _, wall = _pictures()[:4]
    sheets = [_sheet(picture, CENTRES[id], SIDE, GRID) for id, picture in enumerate([cat, cup, cat])]
    sheets += [_sheet(wall, (0.0, 0.6, 1.2), 2.4, 60), _sheet(_picture(data.gravel()), (0, 0, 0), 2.4, 40, floor=True)]
    return Gaussians(**{name: torch.cat([vars(sheet)[name] for sheet in sheets]) for name in vars(sheets[0])})


@functools.cache
def field():
    rows = torch.arange(len(gaussians()))
    cup, top = rows // CARD == CUP, rows % CARD < CARD // 2
    wholes = [rows // CARD == id for id in CENTRES] + [(rows >= 3 * CARD) & (rows < 3 * CARD + 60**2)]
    members = torch.stack([*wholes, cup & top, cup & ~top, cup & top & (rows % GRID < GRID // 2)])
    levels, parents = torch.tensor([0, 0, 0, 0, 1, 1, 2]), torch.tensor([-1, -1, -1, -1, CUP, CUP, CUP_TOP])

    crops = [crop for picture in _pictures() for crop in (picture, ImageOps.mirror(picture))]
    pixels = torch.from_numpy(np.stack(crops)).permute(0, 3, 1, 2) / 255
    encoder, owners = load_encoder(ENCODER, "cpu"), torch.arange(len(crops)) // 2
    photos, shares = [FRONT, DISTORTED] * len(NAMES), members.float().mean(dim=1)[owners]
    sightings = Sightings(
        owners, photos, shares, owners == WALL, encoder.images(pixels), [_jpeg(crop) for crop in crops]
    )
    objects = Objects.of(list(members), len(rows), levels, parents)
    return replace(
        name_objects(objects, sightings, encoder, LanguageSettings(encoder=ENCODER), 0, Progress()), names=NAMES
    )


def _pictures():
    """The cup's parts get crops that show no cup, so that no query for the whole is ambiguous."""
    cat, cup = data.chelsea(), data.coffee()
    parts = cup[:150, 450:], cup[225:335, 315:425], cup[:60, 540:]
    return [_picture(array) for array in (cat, cup, cat, data.brick(), *parts)]


def _picture(array):
    return ImageOps.fit(Image.fromarray(array).convert("RGB"), (224, 224))


def _jpeg(picture):
    file = io.BytesIO()
    picture.resize((64, 64)).save(file, "JPEG")
    return torch.frombuffer(bytearray(file.getvalue()), dtype=torch.uint8)


def _sheet(picture, centre, side, grid, floor=False):
    steps = side * ((torch.arange(grid) + 0.5) / grid - 0.5)
    up, right = (axis.flatten() for axis in torch.meshgrid(-steps, steps, indexing="ij"))
    order = [0, 2, 1] if floor else [0, 1, 2]
    colors = torch.from_numpy(np.array(picture.resize((grid, grid)))).flatten(0, 1) / 255
    return Gaussians(
        means=torch.stack([right, 0 * up, up], dim=1)[:, order] + torch.tensor(centre),
        scales=(side / grid * torch.tensor([0.6, 0.05, 0.6]))[order].log().repeat(grid**2, 1),
        quats=torch.tensor([1.0, 0, 0, 0]).repeat(grid**2, 1),
        opacities=torch.full((grid**2, 1), 5.0),
        features_dc=(colors - 0.5) / SH_C0,
        features_rest=0.02 * torch.randn(grid**2, 15, 3, generator=torch.Generator().manual_seed(0)),
    )
