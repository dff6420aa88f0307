"""A cell's output as a notebook would show it, as text, from messages that the code could have forged."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from html.parser import HTMLParser
from typing import Any

from circle_kernel.kernel.client.images import RASTER_TYPES, UNKNOWN_TYPE, fit_image
from circle_kernel.kernel.extras import COMMAND_FAILED
from circle_kernel.kernel.protocol import SHOWN_CHARS
from circle_kernel.text import clip, counted, overwritten, well_formed, without_colour
from circle_kernel.tool_cells import EXIT_STATUS

_MOST_CHARS = 4 * SHOWN_CHARS  # are held before the middle is cut
_TRACEBACK_CHARS = 4000
_MOST_IMAGES, _IMAGE_CHARS = 8, 2_000_000  # well within what models' APIs take in one request
_BARE_REPR = re.compile(r"<[\w.]+ (?:object|at 0x\w+|object at 0x\w+)>|")


@dataclass
class _Piece:
    text: str
    source: str  # a stream's name, or a display's id
    image: str | None = None  # as the code sent it


class Outputs:
    def __init__(self) -> None:
        self.error: str | None = None
        self.status: int | None = None  # of a shell command that failed
        self._traceback = ""
        self._pieces: list[_Piece] = []
        self._chars = self._plots = self._streamed = 0
        self._clear_next = False
        self._dropped: Counter[str] = Counter()  # images, by the reason

    @property
    def images(self) -> list[str]:
        """As PNG. Like `text` and `streams`, it is for a cell that has ended, so that scaling never delays one."""
        return self._fitted[0]

    @cached_property
    def _fitted(self) -> tuple[list[str], str]:
        """The images, and the lines that say which were dropped."""
        images, dropped = [], self._dropped.copy()
        for image in filter(None, (piece.image for piece in self._pieces)):
            try:
                images.append(fit_image(image, _IMAGE_CHARS, only_png=True)[1])
            except ValueError as error:
                dropped[str(error)] += 1
        return images, "".join(f"[Dropped {counted(n, 'image')}: {why}.]\n" for why, n in dropped.items())

    def add(self, kind: str, content: dict[str, Any]) -> str:
        """Take in one message. Returns the text for someone who follows the cell as it runs."""
        if kind in ("error", "execute_reply") and "ename" in content and self.error is None:
            self.error = re.sub(r"[^\w.]", "", _string(content["ename"]))[:80] or "Exception"
            lines = content.get("traceback")
            trace = "\n".join(map(_string, lines[-200:])) if isinstance(lines, list) and lines else self.error
            if self.error == COMMAND_FAILED and re.fullmatch("[0-9]{1,3}", _string(content.get("evalue"))):
                self.status = int(content["evalue"])
                self.error = f"{EXIT_STATUS}{self.status}"
            self._traceback = clip(without_colour(trace), _TRACEBACK_CHARS)
            return self._new_line() + self._traceback + "\n"
        if kind == "clear_output":
            self._clear_next = True
            if not content.get("wait"):
                self._clear()
            return ""
        if kind == "stream":
            self._clear()
            text = self._print(_string(content.get("name")), without_colour(_string(content.get("text"))))
        elif kind in ("execute_result", "display_data", "update_display_data"):
            self._clear()
            text = self._display(_object(content.get("data")), _object(content.get("transient")), kind)
        else:
            return ""
        self._chars += len(text)
        if self._chars > _MOST_CHARS:
            self._shorten()
        room, self._streamed = max(0, _MOST_CHARS - self._streamed), self._streamed + len(text)
        return text[:room]

    def text(self, notices: list[str]) -> str:
        """As the model sees it."""
        text = clip(self._joined(), SHOWN_CHARS)
        for part in filter(None, (self._fitted[1].rstrip(), self._traceback, *notices)):
            text += ("\n" if text and not text.endswith("\n") else "") + part + "\n"
        return text

    def streams(self) -> tuple[str, str]:
        """As a script's standard output and standard error."""
        out, error = (
            "".join(overwritten(each.text) for each in self._pieces if (each.source == "stderr") is wanted)
            for wanted in (False, True)
        )
        trace = f"{self._traceback}\n" if self._traceback and not self.status else ""
        dropped = self._fitted[1] and self._new_line() + self._fitted[1]
        return clip(out, SHOWN_CHARS) + dropped, clip(error, SHOWN_CHARS) + trace

    def _print(self, stream: str, text: str) -> str:
        if not self._pieces or self._pieces[-1].source != stream:
            self._pieces.append(_Piece("", stream))
        self._pieces[-1].text += text
        return text

    def _display(self, data: dict[str, Any], transient: dict[str, Any], kind: str) -> str:
        piece = _Piece(_as_text(data) + "\n", f"display {_string(transient.get('display_id'))}")
        shown = [each for each in self._pieces if each.source == piece.source] if kind[0] == "u" else []
        image = next(filter(None, (_string(data.get(kind)) for kind in RASTER_TYPES)), None)
        replaced = any(each.image for each in shown)
        if image and (replaced or self._plots < _MOST_IMAGES):
            piece.image = image
            self._plots += not replaced
        elif image:
            self._dropped[f"a cell returns at most {_MOST_IMAGES}"] += 1
        elif any(kind.startswith("image/") for kind in data):
            self._dropped[UNKNOWN_TYPE] += 1
        for each in shown[:_MOST_IMAGES]:
            each.text, each.image = piece.text, piece.image if each.image or each is shown[0] else None
        if shown:
            return piece.text
        start = self._new_line()
        self._pieces += [_Piece(start, ""), piece] if start else [piece]
        return start + piece.text

    def _clear(self) -> None:
        if self._clear_next:
            self._pieces, self._chars, self._plots, self._clear_next = [], 0, 0, False
            self._dropped.clear()

    def _shorten(self) -> None:
        self._chars = len(self._joined())
        for piece in self._pieces:
            piece.text = overwritten(piece.text, keep_cursor=True)
        if self._chars > _MOST_CHARS // 2:
            plots = [_Piece("", "", piece.image) for piece in self._pieces if piece.image]
            text = "".join(piece.text for piece in self._pieces)
            self._pieces = [
                *plots,
                _Piece(clip(text, SHOWN_CHARS), self._pieces[-1].source.partition(" ")[0]),
            ]
            self._chars = SHOWN_CHARS

    def _joined(self) -> str:
        return "".join(overwritten(piece.text) for piece in self._pieces)

    def _new_line(self) -> str:
        return "\n" if self._pieces and not self._pieces[-1].text.endswith("\n") else ""


class _Words(HTMLParser):
    def __init__(self, html: str) -> None:
        super().__init__()
        self._parts: list[str] = []
        self.feed(html)
        self.close()
        lines = (re.sub(r" *\t *", "\t", line).strip() for line in "".join(self._parts).split("\n"))
        self.text = "\n".join(filter(None, lines))

    def handle_starttag(self, tag: str, attrs: object) -> None:
        if tag in ("td", "th"):
            self._parts.append("\t")
        elif re.fullmatch(r"br|p|div|tr|li|h\d|pre|table", tag):
            self._parts.append("\n")

    def handle_data(self, data: str) -> None:
        if not self.cdata_elem:  # a script or a style
            self._parts.append(data if self.lasttag == "pre" else re.sub(r"\s+", " ", data))


def _as_text(data: dict[str, Any]) -> str:
    """The plain form, unless that only names the object's class."""
    plain = _string(data.get("text/plain"))
    if not _BARE_REPR.fullmatch(plain):
        return without_colour(plain)
    rich = _string(data.get("text/markdown")) or _string(data.get("text/latex"))
    try:
        rich = rich or _Words(_string(data.get("text/html"))).text
        return rich or (well_formed(json.dumps(data["application/json"], ensure_ascii=False)))
    except (KeyError, AssertionError, RecursionError):  # the parser asserts on some broken markup
        return plain


def _string(value: object) -> str:
    return well_formed(value) if isinstance(value, str) else ""


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
