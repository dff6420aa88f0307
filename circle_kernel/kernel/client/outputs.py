"""A cell's output, gathered from messages that the code could have forged."""

import base64
import binascii
import re
from typing import Any

from circle_kernel.kernel.protocol import MOST_DISPLAY_CHARS, SHOWN_CHARS
from circle_kernel.text import clip, cut_marker, well_formed, without_colour

_MOST_CHARS = 2 * SHOWN_CHARS  # the kernel cuts its streams sooner; this holds whatever it sends
_TRACEBACK_CHARS = 4000
_MOST_IMAGES = 8
_PNG = b"\x89PNG\r\n\x1a\n"


class Outputs:
    def __init__(self) -> None:
        self.images: list[str] = []
        self.error: str | None = None
        self._text = self._traceback = ""
        self._cut_chars = 0

    def add(self, kind: str, content: dict[str, Any]) -> str:
        """Take in one message. Returns the text that it adds."""
        text = ""
        if kind == "stream":
            text = without_colour(_string(content.get("text")))
        elif kind in ("execute_result", "display_data") and isinstance(data := content.get("data"), dict):
            if len(self.images) < _MOST_IMAGES and (image := _png(data.get("image/png"))):
                self.images.append(image)
            text = self._new_line() + _string(data.get("text/plain")) + "\n"
        elif kind in ("error", "execute_reply") and "ename" in content and self.error is None:
            self.error = re.sub(r"[^\w.]", "", _string(content["ename"]))[:80] or "Exception"
            lines = content.get("traceback")
            trace = "\n".join(map(_string, lines[-200:])) if isinstance(lines, list) and lines else self.error
            self._traceback = clip(without_colour(trace), _TRACEBACK_CHARS)
            return self._new_line() + self._traceback + "\n"
        room = max(0, _MOST_CHARS - len(self._text))
        self._cut_chars += max(0, len(text) - room)
        self._text += text[:room]
        return text[:room]

    def text(self, printed_bytes: int, notices: list[str]) -> str:
        """As the model sees it. A kernel that was killed could not mark what it held back."""
        text = self._text
        if self._cut_chars or (
            printed_bytes > SHOWN_CHARS and not self.images and "were cut ...]" not in text
        ):
            text += cut_marker(max(self._cut_chars, printed_bytes - len(text)))
        for part in filter(None, (self._traceback, *notices)):
            text += ("\n" if text and not text.endswith("\n") else "") + part + "\n"
        return text

    def _new_line(self) -> str:
        return "\n" if self._text and not self._text.endswith("\n") else ""


def _string(value: object) -> str:
    return well_formed(value) if isinstance(value, str) else ""


def _png(value: object) -> str | None:
    if not isinstance(value, str) or len(value) > MOST_DISPLAY_CHARS:
        return None
    try:
        image = base64.b64decode(value)
    except (binascii.Error, ValueError):
        return None
    return base64.b64encode(image).decode() if image.startswith(_PNG) else None
