"""Text from users and models: reading it as it was saved, and showing it as nothing but text."""

import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from circle_kernel.errors import InputError
from circle_kernel.units import MIB, format_size

MOST_SOURCE_BYTES = 8 * MIB

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_CUT = re.compile(r"\n\[\.\.\. ([\d,]{1,24}) characters of output were cut \.\.\.\]\n")
_SURROGATE = re.compile("[\ud800-\udfff]")
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
_PASSWORD_IN_ADDRESS = re.compile(r"(?<=://)[^/\s@]{1,300}@")
_SHORTEST_SECRET = 6
secrets: set[str] = set()  # besides those that the environment names as such
# Those in use today, and Mac Roman, in which Excel for Mac saves CSV. More would only add wrong guesses.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "mac-roman", "koi8-r", "koi8-u", "cp874"),
    *("big5hkscs", "cp932", "cp949", "euc_jis_2004", "gb18030"),
    *(f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-be", "-le")),
    *(f"cp{page}" for page in range(1250, 1259)),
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


def read_blocks(path: Path, most_line_chars: int) -> Iterator[str]:
    """As `read_text`, some whole lines at a time, for a file of any size. Its start decides the encoding."""
    lines = 1
    try:
        with path.open("rb") as start:
            encoding = _encoding(start.read(MIB + 1), MIB).replace("ascii", "utf-8")
        with path.open(encoding=encoding, errors="surrogateescape") as file:
            while block := file.read(MIB):
                if len(rest := file.readline(most_line_chars)) == most_line_chars:
                    raise InputError(
                        f"{path} has a line of more than the limit of {most_line_chars:,} characters."
                    )
                if not (block := block + rest).isascii() and (bad := _SURROGATE.search(block)):
                    lines += block.count("\n", 0, bad.start())
                    raise UnicodeError
                lines += block.count("\n")
                yield block
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not text: line {lines} is not {encoding}. Save it as UTF-8.") from error
    if not encoding.startswith("utf"):
        warn(f"{path} is not UTF-8, and was read as {encoding}.")


def _encoding(data: bytes, most_bytes: int) -> str:
    import chardet

    found = chardet.detect(data, max_bytes=most_bytes, include_encodings=_ENCODINGS, compat_names=False)
    return found["encoding"] or "utf-8"  # it names none for text that starts like a binary file: `BMI,…`


def decode(data: bytes, name: str) -> str:
    """Unicode is recognised. An older code page can only be guessed, so the guess is logged."""
    encoding = _encoding(data, len(data) + 1)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name} is not text: line {line} is not {encoding}. Save it as UTF-8.") from error
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{name} is not text: line {line} holds a NUL character. Save it as UTF-8.")
    if not (encoding.startswith("utf") or data.isascii()):
        warn(f"{name} is not UTF-8, and was read as {encoding}.")
    return text


def well_formed(text: str) -> str:
    """Without lone surrogates, which JSON can carry but UTF-8 cannot."""
    return _SURROGATE.sub("\ufffd", text)


def without_colour(text: str) -> str:
    return _ESCAPE_SEQUENCE.sub("", text)


def printable(text: str) -> str:
    """Safe for a terminal: control characters are spelled out instead of obeyed."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def redacted(text: str) -> str:
    text = _PASSWORD_IN_ADDRESS.sub("[password]@", text)
    named = {value.strip() for name, value in os.environ.items() if _SECRET_NAME.search(name)}
    for secret in sorted(named | secrets, key=len, reverse=True):
        text = text.replace(secret, "[key]") if len(secret) >= _SHORTEST_SECRET else text
    return text


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def first_of(names: Sequence[str], most: int) -> str:
    """The first few, and how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def cut_marker(chars: int) -> str:
    return f"\n[... {chars:,} characters of output were cut ...]\n"


def clip(text: str, most_chars: int) -> str:
    """The start and the end, with the gap marked. A mark inside the gap adds its count."""
    if len(text) <= most_chars:
        return text
    start, end, earlier = most_chars - most_chars // 4, len(text) - most_chars // 4, 0
    for mark in _CUT.finditer(text):
        if mark.end() > start and mark.start() < end:
            start, end = min(start, mark.start()), max(end, mark.end())
            earlier += int(mark[1].replace(",", "") or 0) - len(mark[0])
    return text[:start] + cut_marker(end - start + earlier) + text[end:]


def overwritten(text: str, keep_cursor: bool = False) -> str:
    """As a notebook draws it: after a carriage return or a backspace, text takes the place of what was there.

    With `keep_cursor`, more text can follow the result.
    """
    if "\r" not in text and "\b" not in text:
        return text
    lines = text.split("\n")
    for number, line in enumerate(lines):
        drawn, cursor = "", 0
        for part in re.findall("[\r\b]|[^\r\b]+", line):
            if part in "\r\b":
                cursor = max(0, cursor - 1) if part == "\b" else 0
            else:
                drawn, cursor = drawn[:cursor] + part + drawn[cursor + len(part) :], cursor + len(part)
        back = keep_cursor and number == len(lines) - 1 and cursor < len(drawn)
        lines[number] = f"{drawn}\r{drawn[:cursor]}" if back else drawn
    return "\n".join(lines)


def say(message: str) -> None:
    """A message for the person, on stderr."""
    print(printable(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    """A warning for the person, and for the log of a run."""
    logging.getLogger("circle_kernel").warning(printable(message))


def read_source(path: Path) -> str:
    """A file of code, or standard input for `-`."""
    return read_text(Path("/dev/stdin") if str(path) == "-" else path, MOST_SOURCE_BYTES)
