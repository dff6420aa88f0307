"""What every kind of target has in common."""

import os
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal
from urllib.parse import quote, unquote

from circle_kernel.text import without_colour

Kind = Literal["jupyter", "mcp", "command", "python"]
OPEN_S = 60  # the longest that a target may take to start
OUTLIVES_S = 2.0  # what runs this long after a reply is not just on its way out
_KEPT_CHARS = 32_000  # of a reply's start, and as many of its end
_SECRET = r"[\w.-]*(?:token|key|secret|passw|credential)[\w.-]*"
_VALUE = r"""("[^"]+"|'[^']+'|[^\s"'&#]+)"""
_SECRETS = (
    rf"""{_SECRET}(?:=|\\?["']?: +|\\?["']:)\\?{_VALUE}""",
    r"(?<!\S)(?:-u|--user)[ =]\S*?:(?!\d+\s)([^\s\"']+)",
    r"\bx-[\w-]*(?:key|token):([^\s\"']+)",
    rf"(?<!\S)-{_SECRET}\s+(?!-){_VALUE}",
    rf"\b(?:bearer|basic|authorization:\s*token)\s+{_VALUE}",
    r"://[^/\s:@]*:([^/\s]+)@",
    r"://([^/\s:@]+)@",
    r"://\S*?\?(\S+)",
    r"://\S*?/(\w{24,})",  # some services have the key in their path
)


@dataclass(frozen=True)
class Target:
    kind: Kind
    address: str  # a URL, a command or MODULE:FUNCTION
    tool: str | None = None

    def __str__(self) -> str:
        return f"--{self.kind} {shlex.quote(self.safe(self.address))}" + (
            f" --tool {self.safe(self.tool)}" if self.tool else ""
        )

    def safe(self, text: str) -> str:
        """One line without any token, which a terminal, a page and XML all take as text."""
        text = without_colour(text)
        for secret in self._secrets:
            text = re.sub(re.escape(secret) if len(secret) > 5 else rf"\b{re.escape(secret)}\b", "***", text)
        line = " ".join(text.split())
        return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in line)

    @cached_property
    def _secrets(self) -> list[str]:
        found = {
            value.strip("\"'\\")
            for shape in _SECRETS
            for value in re.findall(shape, self.address, re.IGNORECASE)
        }
        found |= {
            value.strip()
            for name, value in os.environ.items()
            if name in ("JUPYTER_TOKEN", "MCP_TOKEN")
            or (len(value) > 7 and re.fullmatch(_SECRET, name.lower()))
        }
        forms = {
            form for secret in found for form in (secret, quote(secret, safe=""), unquote(secret)) if form
        }
        return sorted(forms, key=len, reverse=True)


@dataclass(frozen=True)
class TargetReply:
    text: str = ""  # its start and its end
    size: int = 0  # of the whole
    fault: str | None = None  # our words for how it ended, if not well
    down: bool = False  # the target could not be reached, or gave no answer
    open_after_s: float = 0  # how long something still held a command's output after its end
    timeout_argument: str | None = None  # with which a caller of the tool may ask for more time


class Flooded(Exception):
    """Far more came back than the program prints."""


class Received:
    """Text as it comes, in bounded memory."""

    def __init__(self, most: int | None = None) -> None:
        self._most, self._start, self._end, self.size = most, "", "", 0

    def add(self, text: str) -> None:
        room = _KEPT_CHARS - len(self._start)
        self._start += text[:room]
        self._end = (self._end + text[room:][-_KEPT_CHARS:])[-_KEPT_CHARS:]
        self.size += len(text)
        if self._most and self.size > self._most:
            raise Flooded

    def reply(self, fault: str | None = None, down: bool = False) -> TargetReply:
        return TargetReply(self._start + self._end, self.size, fault, down)


# It sends one program and collects the answer. On KeyboardInterrupt it stops the program, if it can.
Send = Callable[[str, Received], TargetReply]
