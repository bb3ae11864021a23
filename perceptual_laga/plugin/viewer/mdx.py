"""Markup for viser, which runs markdown as MDX: braces and tags in it are JavaScript."""

import base64
import io
from urllib.parse import quote

from PIL import Image, ImageOps

_THUMBNAIL = 96


def text(plain: str) -> str:
    """Shows any text just as it is. Percent-encoding leaves nothing that markdown, MDX or viser could act on."""
    return f'<small role="status">{{decodeURIComponent("{quote(plain, safe="", errors="replace")}")}}</small>'


def strip(pictures: list[Image.Image], places: int) -> str:
    """Square thumbnails in a row that has room for `places` of them."""
    style = f'{{{{width: "{100 // places - 1}%", borderRadius: 4}}}}'
    images = "".join(f'<img src="{_data_url(picture)}" alt="thumbnail" style={style} />' for picture in pictures)
    return f'<div style={{{{display: "flex", gap: "1%", marginBottom: 8}}}}>{images}</div>'


def _data_url(picture: Image.Image) -> str:
    jpeg = io.BytesIO()
    ImageOps.pad(picture.convert("RGB"), (_THUMBNAIL, _THUMBNAIL)).save(jpeg, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
