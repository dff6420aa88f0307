"""Debian 12 ships Python 3.11.2."""

import re

from manual import ROOT


def test_no_pattern_repeats_a_group_possessively():
    """Before 3.11.5, a pass that fails half way keeps what it matched. `(?>(?:…)*)` means the same, and works."""
    possessive = re.compile(r"(?<!\\)\)(?:[*+?]|\{+[\d,]+\}+)\+")
    sources = list((ROOT / "circle_kernel").rglob("*.py"))
    assert sources and [path.name for path in sources if possessive.search(path.read_text())] == []
