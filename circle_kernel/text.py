"""Text from users and models: reading it as it was saved, and showing it as nothing but text."""

import codecs
import re
from pathlib import Path

from circle_kernel.errors import InputError
from circle_kernel.units import format_size

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {format_size(max_bytes)}.")
    return data


def read_text(path: Path, max_bytes: int) -> str:
    """A text file in any common encoding, with `\\n` for every line ending."""
    return re.sub(r"\r\n?", "\n", decode(read_bytes(path, max_bytes), str(path)))


def decode(data: bytes, name: str) -> str:
    encoding = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
        if "\0" not in text:
            return text
    except UnicodeDecodeError:
        pass
    from charset_normalizer import from_bytes

    guess = from_bytes(data).best()
    if guess is None or "\0" in str(guess):
        raise InputError(f"{name} is not text in any encoding that we know. Save it as UTF-8.")
    return str(guess)


def well_formed(text: str) -> str:
    """Without lone surrogates, which JSON can carry but UTF-8 cannot."""
    return _SURROGATE.sub("\ufffd", text)


def without_colour(text: str) -> str:
    return _ESCAPE_SEQUENCE.sub("", text)


def printable(text: str) -> str:
    """Safe for a terminal: control characters are spelled out instead of obeyed."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))
