"""Images that code made, fitted to what a client accepts. It runs in the harness, so it is none of the code's load."""

import base64
import io
import json
import re
from typing import Any

from circle_kernel.kernel.protocol import dropped
from circle_kernel.text import clip
from circle_kernel.units import format_size

_STARTS = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}
RASTER_TYPES = tuple(_STARTS)
UNKNOWN_TYPE = "only PNG, JPEG, GIF and WebP can be returned, and no other type, such as SVG"
_MOST_PIXELS = 40_000_000  # a small file can claim any number, and each takes four bytes to decode
_LONGEST_SIDE = 2000  # models' APIs refuse more, once a request has many images
_NOTE_BYTES = 200


def image_type(data: bytes) -> str | None:
    """By its first bytes, whatever it is called."""
    return next((kind for kind, start in _STARTS.items() if re.match(start, data, re.DOTALL)), None)


def fit_image(encoded: object, most_chars: int, only_png: bool = False) -> tuple[str, str]:
    """Its true type and its base64, unchanged if it fits. Raises ValueError with the reason to drop it."""
    try:
        data = base64.b64decode(encoded) if isinstance(encoded, str) else b""
    except ValueError:
        data = b""
    if (kind := image_type(data)) is None:
        raise ValueError(UNKNOWN_TYPE)
    image, most_bytes = _decode(data, kind), most_chars // 4 * 3
    scale = min(1.0, _LONGEST_SIDE / max(image.size))
    changes = scale < 1 or (only_png and kind != "image/png")
    while changes or len(data) > most_bytes:
        if scale * max(image.size) < 1:
            raise ValueError("there is no room for it")
        kind = "image/jpeg" if kind == "image/jpeg" and not only_png else "image/png"
        file = io.BytesIO()
        smaller = image.resize([max(1, round(side * scale)) for side in image.size])
        smaller.save(file, kind.removeprefix("image/"), icc_profile=None)
        data, changes = file.getvalue(), False
        scale *= 0.9 * (max(0, most_bytes) / len(data)) ** 0.5
    return kind, base64.b64encode(data).decode()


def fit_display(data: dict[str, Any], most_bytes: int) -> dict[str, Any]:
    """A display's forms in that much JSON, which must be 1,000 bytes or more. Its text says what was dropped."""
    if _size(data) <= most_bytes:
        return data
    plain = data.get("text/plain")
    plain = plain if isinstance(plain, str) else ""
    if _size(plain) > most_bytes // 4:
        plain = clip(plain, most_bytes // 50)  # JSON takes up to 12 bytes for a character
    kept: dict[str, Any] = {}
    notes: list[str] = []
    room = most_bytes - _size(plain) - 3 * _NOTE_BYTES
    # Images come first, since they can shrink and are what the code meant to show.
    for kind in sorted(data.keys() - {"text/plain"}, key=lambda kind: (kind not in RASTER_TYPES, kind)):
        form = {kind: data[kind]}
        try:
            if kind in RASTER_TYPES and _size(form) > room:
                form = dict([fit_image(data[kind], room - _NOTE_BYTES)])
            if _size(form) > room:
                raise ValueError(f"a display holds at most {format_size(most_bytes)}")
        except ValueError as error:
            notes.append(dropped(kind, str(error)))
        else:
            kept, room = kept | form, room - _size(form)
    return kept | {"text/plain": "\n".join(filter(None, [plain, *notes[:3]]))}


def _size(value: object) -> int:
    return len(json.dumps(value))


def _decode(data: bytes, kind: str) -> Any:
    # Only now, since most cells show no image. `Image.open` would print its own warning about large ones.
    from PIL import GifImagePlugin, ImageOps, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

    readers: dict[str, Any] = {
        "image/png": PngImagePlugin.PngImageFile,
        "image/jpeg": JpegImagePlugin.JpegImageFile,
        "image/gif": GifImagePlugin.GifImageFile,
        "image/webp": WebPImagePlugin.WebPImageFile,
    }
    try:
        image = readers[kind](io.BytesIO(data))
        if image.width * image.height <= _MOST_PIXELS:
            ImageOps.exif_transpose(image, in_place=True)  # it also decodes
            if image.mode in ("1", "P", "CMYK"):  # these scale badly, or are not for PNG
                return image.convert("RGBA" if image.has_transparency_data else "RGB")
            return image
    except Exception as error:  # Pillow has no one type for a damaged file
        raise ValueError("it is damaged") from error
    raise ValueError(f"it has {image.width:,} x {image.height:,} pixels, and the most is {_MOST_PIXELS:,}")
