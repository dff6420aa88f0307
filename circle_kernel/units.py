"""Sizes, durations and counts, as people write and read them."""

import re
from contextlib import suppress

KIB, MIB, GIB = 2**10, 2**20, 2**30
JSON_CHAR_BYTES = 12  # the most that JSON takes for one character: an escaped surrogate pair

_SIZES = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("i", 1024), ("", 1024))
}
_DURATIONS = {"": 1, "ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_QUANTITY = re.compile(r"(\d[\d_]{0,24}(?:\.\d{1,20})?|\.\d{1,20})\s*([a-z]*)", re.ASCII)


def _parse(text: str, units: dict[str, float] | dict[str, int], example: str) -> float:
    match = _QUANTITY.fullmatch(text.strip().lower())
    if not match or match[2] not in units:
        raise ValueError(f"{text[:40]!r} is not {example}")
    return float(match[1].replace("_", "")) * units[match[2]]


def parse_size(text: str) -> int:
    """Bytes. `MB` is 1000², while `MiB` and a bare `M` are 1024²."""
    return round(_parse(text, _SIZES, "a size such as 512MiB"))


def parse_duration(text: str) -> float:
    """Seconds."""
    return float(_parse(text, _DURATIONS, "a duration such as 60s"))


def parse_count(text: str) -> int:
    value = _parse(text, {"": 1}, "a whole number")
    if value != int(value):
        raise ValueError(f"{text!r} is not a whole number")
    return int(value)


def parse_share(text: str) -> float:
    """From 0 to 1."""
    number = text.strip()
    with suppress(ValueError):
        share = float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
        if 0 <= share <= 1:
            return share
    raise ValueError(f"{text[:40]!r} is not a share from 0 to 1, such as 0.05 or 5%")


def format_size(size: float) -> str:
    for unit, scale in (("TiB", 2**40), ("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if size >= scale:
            return f"{size / scale:.4g} {unit}"
    return f"{size:.0f} B"


def format_amount(resource: str, amount: float) -> str:
    """An amount of a resource, with its unit."""
    if resource in ("cpu", "wall"):
        return f"{amount:.4g} s"
    if resource in ("files", "processes"):
        return f"{amount:,.0f} {resource}"
    return format_size(amount)
