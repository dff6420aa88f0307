"""Text from users and models: reading it as it was saved, and showing it as nothing but text."""

import codecs
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from circle_kernel.errors import InputError
from circle_kernel.units import MIB, format_size

MOST_SOURCE_BYTES = 8 * MIB

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_MISREAD_LATIN = (
    r"[ƒ‚„†‡ˆ‰‹›˜¤¦¨¬¯¸ðÐþÞýÝ∂∏∫ı˘˙˚˝˛ˇ◊ﬁﬂ\uf8ff]"  # rare signs
    r"|[À-ÖØ-öø-ž]{4}|[^\0-\x7f]{5}"  # a word of another script
    r"|[a-zß-öø-ÿ][À-ÖØ-ÞŒŠŽŸ]|[0-9][À-ÖØ-Þ][0-9]"  # a capital inside a word or a number
    r"|[^\W\d][¡-©«®-³¶¹-¿×÷™•“”√≈∆≠≤≥∞∑][^\W\d]"  # a sign inside a word
)
# In order of likelihood, each with what shows that the text was in another one.
_CODE_PAGES = {
    "cp1252": _MISREAD_LATIN,
    "mac_roman": _MISREAD_LATIN,
    "cp1251": r"[^\0-\x7fА-яЁёІіЇїЄє\xa0«»–—№…“”’°]|[а-я][А-Я]|[A-Za-z][А-я]|[А-я][A-Za-z]",
    "euc_kr": r"[^\0-\x7f가-힣‘’“”…·]|[가-힣]{9}",
    "gb2312": r"[^\0-\x7f一-鿿、-】！-～‘’“”…—―·]",
    "cp932": r"[^\0-\x7f一-鿿\u3000-ヿ！-～‘’“”…×]|\A[^ぁ-ヿ]*\Z",
}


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
    """Unicode is recognised. An older code page can only be guessed, so the guess is logged."""
    marked = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), None)
    encoding = marked or _wide_encoding(data[:4096]) or "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        salvage = data.decode(encoding, "replace")
        broken, beyond_ascii = salvage.count("\ufffd"), len(salvage) - len(salvage.encode("ascii", "ignore"))
        if encoding != "utf-8-sig" or data.startswith(codecs.BOM_UTF8) or beyond_ascii >= 3 * broken:
            line = salvage.count("\n", 0, salvage.find("\ufffd")) + 1
            raise InputError(
                f"{name}, line {line}: a character is not {encoding.upper().removesuffix('-SIG')} "
                "like the rest. Retype it, and save the file as UTF-8."
            ) from error
        text = _decode_code_page(data, name)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{name} is not text: line {line} holds a NUL character. Save it as UTF-8.")
    return text


def _wide_encoding(start: bytes) -> str | None:
    """UTF-16 or UTF-32 without a mark, known by where the zero bytes of its ASCII characters fall."""
    zeros = [start[offset::4].count(0) for offset in range(4)]
    if sum(zeros) < max(2, len(start) / 25):
        return None
    for encoding, high_bytes in (("utf-32-le", zeros[2:]), ("utf-32-be", zeros[:2])):
        if min(high_bytes) > len(start) / 8:
            return encoding
    even, odd = sum(zeros[::2]), sum(zeros[1::2])
    return "utf-16-le" if odd > 4 * even else "utf-16-be" if even > 4 * odd else None


def _decode_code_page(data: bytes, name: str) -> str:
    import logging

    from charset_normalizer import from_bytes

    def candidates() -> Iterator[str]:
        # The detector needs long passages, and a mostly English file has only a few telling words.
        lines = (line for line in data.splitlines() if not line.isascii())
        sample = b"\n".join(islice(lines, 500))
        for encoding, misread in _CODE_PAGES.items():
            with suppress(UnicodeDecodeError):
                if not re.search(misread, sample.decode(encoding)):
                    yield encoding
        yield from (guess.encoding for guess in from_bytes(sample))

    for encoding in candidates() if b"\0" not in data else ():
        with suppress(UnicodeDecodeError):
            text = data.decode(encoding)
            logging.getLogger(__name__).warning(
                printable(f"{name} is not UTF-8, and was read as {encoding}.")
            )
            return text
    raise InputError(f"{name} is not text in any encoding that we know. Save it as UTF-8.")


def well_formed(text: str) -> str:
    """Without lone surrogates, which JSON can carry but UTF-8 cannot."""
    return _SURROGATE.sub("\ufffd", text)


def without_colour(text: str) -> str:
    return _ESCAPE_SEQUENCE.sub("", text)


def printable(text: str) -> str:
    """Safe for a terminal: control characters are spelled out instead of obeyed."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def cut_marker(chars: int) -> str:
    return f"\n[... {chars:,} characters of output were cut ...]\n"


def clip(text: str, most_chars: int) -> str:
    """The start and the end, with the gap marked."""
    if len(text) <= most_chars:
        return text
    tail = most_chars // 4
    return text[: most_chars - tail] + cut_marker(len(text) - most_chars) + text[-tail:]


def say(message: str) -> None:
    """A message for the person, on stderr."""
    print(printable(message), file=sys.stderr, flush=True)


def read_source(path: Path) -> str:
    """A file of code, or standard input for `-`."""
    return read_text(Path("/dev/stdin") if str(path) == "-" else path, MOST_SOURCE_BYTES)
