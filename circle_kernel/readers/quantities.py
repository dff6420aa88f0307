"""Durations, sizes and counts as they stand in a sentence."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal

from circle_kernel.units import parse_size

_WORDS = dict(
    zip(
        "one two three four five six seven eight nine ten twelve fifteen twenty thirty forty fifty sixty ninety".split(),  # noqa: E501, SIM905
        (*range(1, 11), 12, 15, 20, 30, 40, 50, 60, 90),
        strict=True,
    )
)
_SCALES = {"k": 1e3, "hundred": 1e2, "thousand": 1e3, "million": 1e6, "billion": 1e9}
_SECONDS = {"s": 1, "m": 60, "h": 3600}
_NUMBER = (
    r"(?:\d{1,3}(?:[ ,_']\d{3}){1,5}(?:\.\d{1,9})?|\d{1,18}(?:\.\d{1,9}|,\d{1,2})?(?:e\+?\d{1,2})?)(?!\d)"
    rf"|(?:{'|'.join(_WORDS)})\b"
)
_SCALE = rf"(?: ?(?:{'|'.join(_SCALES)})\b)?"
# Not the tail of a name (sha-256), a power (10^6), a fraction, or a longer number in words.
_QUANTITY = re.compile(
    r"(?<![\w.^/])(?<!\*\*)(?<![a-z]-)(?<!\d[,:])(?<!ty )(?<!hundred )"
    rf"(?P<low>{_NUMBER})(?P<low_scale>{_SCALE})"
    rf"(?:(?: ?- ?| to | or | and )~?(?P<high>{_NUMBER})(?P<scale>{_SCALE}))?\+?"
    r"(?:[ -]?(?:(?P<size>[kmgt]i?b|(?:kilo|mega|giga|tera|kibi|mebi|gibi|tebi)?bytes?|b|gigs?)"
    r"|(?:cpu[ -]|full |wall[ -]clock )?(?P<time>s|secs?|seconds?|mins?|minutes?|h|hrs?|hours?)))?(?![\w%])"
)


@dataclass(frozen=True)
class Quantity:
    kind: Literal["time", "size", "count"]
    amount: float  # seconds, bytes or things; a range's lower end
    start: int
    end: int
    ambiguous: bool  # such as 200.000, which means different things in different countries


def plain(text: str) -> str:
    """Lower case, with ASCII in place of typographic spaces, dashes and digits."""
    text = re.sub("[⁰¹²³⁴-⁹]+", lambda power: "^" + power[0], text)
    text = unicodedata.normalize("NFKC", text).lower().replace("’", "'").replace("\u2044", "/")
    text = re.sub("[\u2010-\u2013\u2212]|(?<=\\d)\u2014(?=\\d)", "-", text)
    text = re.sub(r"[≈∼]", "~", re.sub(r"(?<!\d)\*\*|\*\*(?!\d)|[`\u200b\u2060]", "", text))
    return re.sub(r"[^\S\n]+", " ", text)


def find_quantities(text: str) -> list[Quantity]:
    """Every number in a text that `plain` returned."""
    found: list[Quantity] = []
    for match in _QUANTITY.finditer(text):
        amount = _number(match["low"]) * _SCALES.get((match["low_scale"] or match["scale"] or "").strip(), 1)
        kind: Literal["time", "size", "count"] = "count"
        if unit := match["size"]:
            binary = "ib" in unit or "ebi" in unit
            kind, prefix = "size", "" if unit[0] == "b" else unit[0] + "i" * binary
            amount *= parse_size(f"1{prefix}b")
        elif unit := match["time"]:
            kind, amount = "time", amount * _SECONDS[unit[0]]
        ambiguous = bool(
            re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", match["low"])
            or (match["high"] and _number(match["high"]) < _number(match["low"]) and not match["low_scale"])
        )
        quantity = Quantity(kind, amount, match.start(), match.end(), ambiguous)
        if found and (joined := _joined(found[-1], quantity, text[found[-1].end : quantity.start])):
            found[-1] = joined
        else:
            found.append(quantity)
    return found


def _joined(first: Quantity, second: Quantity, between: str) -> Quantity | None:
    """`90 s to 2 min` is one range, and `1 min 30 s` one duration."""
    if first.kind != second.kind or first.kind == "count":
        return None
    ambiguous = first.ambiguous or second.ambiguous
    if between.strip() in ("-", "to") and first.amount < second.amount:
        return Quantity(first.kind, first.amount, first.start, second.end, ambiguous)
    if first.kind == "time" and between in (" ", " and ") and first.amount >= 60 > second.amount:
        return Quantity("time", first.amount + second.amount, first.start, second.end, ambiguous)
    return None


def _number(text: str) -> float:
    if text in _WORDS:
        return _WORDS[text]
    return float(re.sub(r"[ ,_']", "", re.sub(r",(?=\d{1,2}(?!\d))", ".", text)))
