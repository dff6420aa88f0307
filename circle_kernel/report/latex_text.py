"""Any text as LaTeX that needs no package, in either of the usual font encodings, and how wide it is set."""

import re
import unicodedata
from functools import cache
from hashlib import sha256

from circle_kernel.report.layout import one_line, spelled, wrap

_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
_MATH = {
    **dict(zip("αβγδεζηθικλμνξπρστφχψω", (f"\\{name}" for name in _GREEK.split()), strict=True)),
    "≥": r"\geq",
    "≤": r"\leq",
    "≠": r"\neq",
    "≈": r"\approx",
    "±": r"\pm",
    "×": r"\times",
    "−": "-",
    "·": r"\cdot",
    "•": r"\bullet",
    "→": r"\to",
    "←": r"\gets",
    "∞": r"\infty",
    "÷": r"\div",
    "µ": r"\mu",
    "Δ": r"\Delta",
    "°": r"^\circ",
    "²": "^2",
    "³": "^3",
}
_COMMANDS = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "|": "textbar",
    "`": "`",
    "<": "textless",
    ">": "textgreater",
    "–": "textendash",
    "—": "textemdash",
    "…": "dots",
    "“": "textquotedblleft",
    "”": "textquotedblright",
    "‘": "textquoteleft",
    "’": "textquoteright",
    "ß": "ss",
    "æ": "ae",
    "Æ": "AE",
    "œ": "oe",
    "Œ": "OE",
    "ø": "o",
    "Ø": "O",
    "ł": "l",
    "Ł": "L",
    "ı": "i",
    "¿": "textquestiondown",
    "¡": "textexclamdown",
}
_SIGNS = {
    **{sign: f"${code}$" for sign, code in _MATH.items()},
    **{sign: f"\\{name}{{}}" for sign, name in _COMMANDS.items()},
    **{sign: f"\\{sign}" for sign in "#%&_{}"},
    # After the `\\` that ends a row, these would be read as its options.
    **{sign: f"{{{sign}}}" for sign in "[]*"},
    # The default text font has no straight quote, and `\$` would bring in a bitmap font.
    '"': r"\texttt{\symbol{34}}",
    "$": r"\symbol{36}",
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
_LIGATURE = re.compile(r"([-',])(?=\1)")
_INDENT = re.compile(r"(?<![^ ]) ")
# No character of a class is wider in Computer Modern at 8 pt, which is wider than Times.
_WIDTHS_PT = {
    **dict.fromkeys("il.,:;!'|[]’‘·", 2.4),
    **dict.fromkeys(" fj-", 2.9),
    **dict.fromkeys("rst()I", 3.4),
    **dict.fromkeys('0123456789acegz/\\*"$_–{}^~`?“”', 4.3),
    **dict.fromkeys("dhknoquvxyJS", 4.8),
    **dict.fromkeys("bp", 5.0),
    **dict.fromkeys("ABCDEFGHKLNOPQRTUVXYZw+=<>&@≥≤−×", 6.7),
    **dict.fromkeys("m%#", 7.1),
    "…": 11.4,
}
_WIDEST_PT = 10.0
_LONGEST_WORD_PT = 90


def escaped(line: str) -> str:
    """What pdflatex cannot set is spelled out."""
    code = "".join(map(_character, unicodedata.normalize("NFC", line)))
    return _INDENT.sub("~", _LIGATURE.sub(r"\1{}", code))


def paragraph(text: str) -> str:
    """Running text, in which a line may also end inside a long word."""
    words = (wrap(word, _LONGEST_WORD_PT, width_pt) for word in one_line(text).split())
    return " ".join("\\allowbreak\n".join(map(escaped, pieces)) for pieces in words)


def width_pt(line: str) -> float:
    """At most, in 8 pt type."""
    return sum(map(_width_pt, unicodedata.normalize("NFC", line)))


def safe_name(key: str) -> str:
    """For a label or a file. A key that had to change ends in its hash, so that no two are the same."""
    if re.fullmatch(r"\w[\w-]{0,79}", key, re.ASCII):
        return key
    letters = re.sub(r"\W", "", unicodedata.normalize("NFKD", key), flags=re.ASCII)
    return f"{letters[:60] or '_'}-{sha256(key.encode(errors='surrogatepass')).hexdigest()[:8]}"


def _accented(character: str) -> tuple[str, str] | None:
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return _ACCENTS[marks[0]], letter
    return None


@cache
def _character(character: str) -> str:
    if character in _SIGNS:
        return _SIGNS[character]
    if " " <= character <= "~":
        return character
    if found := _accented(character):
        accent, letter = found
        return f"\\{accent}{{\\{letter}}}" if letter in "ij" else f"\\{accent}{{{letter}}}"
    return escaped(spelled(character))


@cache
def _width_pt(character: str) -> float:
    if character in _SIGNS or " " <= character <= "~":
        return _WIDTHS_PT.get(character, _WIDEST_PT)
    found = _accented(character)
    return max(_width_pt(found[1]), _width_pt("a")) if found else width_pt(spelled(character))
