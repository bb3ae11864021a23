"""Captioned pictures in rows, as one image."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont, ImageOps

from perceptual_laga.storage import atomic

_GAP, _CAPTION = 6, 22


@dataclass(frozen=True)
class Tile:
    picture: Image.Image | None
    caption: str


def write_tiles(path: Path, rows: Sequence[Sequence[Tile]], size: tuple[int, int]) -> None:
    """Writes a PNG in which each picture is fitted into `size`, under its caption."""
    # Pillow's own font has no accents.
    font = ImageFont.truetype(Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf", 13)
    width, height = size[0] + _GAP, size[1] + _CAPTION + _GAP
    sheet = Image.new("RGB", (_GAP + width * max(map(len, rows)), height * len(rows)), "white")
    for row, tiles in enumerate(rows):
        for column, tile in enumerate(tiles):
            cell = Image.new("RGB", (size[0], size[1] + _CAPTION), "white")  # It cuts off a long caption.
            ImageDraw.Draw(cell).text((0, 4), tile.caption, "black", font)
            if tile.picture is not None:
                cell.paste(ImageOps.contain(tile.picture, size), (0, _CAPTION))
            sheet.paste(cell, (_GAP + column * width, row * height))
    with atomic(path) as draft:
        sheet.save(draft, "PNG")
