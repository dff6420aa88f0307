"""The columns that `report --by` takes, and the group that each trial falls in."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import lru_cache

from circle_kernel.errors import InputError
from circle_kernel.readers.rows import column_key
from circle_kernel.records import Prompt
from circle_kernel.suites import Subject
from circle_kernel.text import first_of

MOST_VALUES = 200
_FIELDS = ("task", "category", "variant", "pretext")
_MOST_LISTED = 50
_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?")

_key = lru_cache(maxsize=4096)(column_key)  # every trial repeats the same few names


@dataclass(frozen=True)
class Grouping:
    """The trials' groups by one column."""

    column: str
    names: tuple[str, ...]  # in the order in which they are shown
    blank: str  # the name of the group that lacks the column, which is no value's
    spellings: Mapping[str, str]  # the group's name, for each value as it is stored

    def name_of(self, prompt: Prompt) -> str:
        return self.spellings.get(_value(prompt, self.column), self.blank)

    def warnings(self) -> Iterator[str]:
        uses = Counter(self.spellings.values())
        if merged := [name for name in self.names if uses[name] > 1]:
            example = [f"“{value[:40]}”" for value, name in self.spellings.items() if name == merged[0]]
            yield (
                f"Values of {self.column} that differ only in case or blanks are counted as one, such as "
                f"{' and '.join(example[:2])}."
            )


def groupings(subjects: Sequence[Subject], by: Iterable[str]) -> list[Grouping]:
    """One for each column, however often and however it is spelled."""
    wanted = {column_key(name): name for name in ([by] if isinstance(by, str) else by)}
    prompts = [trial.prompt for subject in subjects for trial in subject.trials] if wanted else []
    return [_grouping(prompts, column, asked) for column, asked in wanted.items()]


def _grouping(prompts: Sequence[Prompt], column: str, asked: str) -> Grouping:
    counts = Counter(_value(prompt, column) for prompt in prompts)
    lacking = counts.pop("", 0)
    if not counts:
        raise InputError(_no_such_column(prompts, column, asked))
    names: dict[str, str] = {}
    for value in sorted(counts, key=lambda value: (-counts[value], value)):  # the commonest spelling names it
        names.setdefault(_folded(value), " ".join(value.split()))
    if len(names) > MOST_VALUES:
        raise InputError(
            f"The column {column} has {len(names):,} values, and --by takes at most {MOST_VALUES}. "
            "Split by a coarser column, or group the rows of `export` yourself."
        )
    blank = "(none)"
    while blank in names:
        blank = f"({blank})"
    ordered = [names[folded] for folded in sorted(names, key=_order)] + [blank] * bool(lacking)
    return Grouping(column, tuple(ordered), blank, {value: names[_folded(value)] for value in counts})


def _cells(prompt: Prompt) -> Iterator[tuple[str, str]]:
    """The user's own columns come first, so that no field of ours or of a suite hides one."""
    fields = ((name, getattr(prompt, name)) for name in _FIELDS)
    for name, value in (*prompt.columns.items(), *fields, *prompt.details.items()):
        if value and not value.isspace() and (key := _key(name)):
            yield key, value


def _value(prompt: Prompt, column: str) -> str:
    return next((value for key, value in _cells(prompt) if key == column), "")


def _folded(value: str) -> str:
    return unicodedata.normalize("NFC", " ".join(value.split()).casefold())


def _order(folded: str) -> tuple[bool, float, str, str]:
    """Numbers by size, and then words, in which `v2` comes before `v10`."""
    if len(folded) <= 100 and _NUMBER.fullmatch(folded):
        return False, float(folded), "", folded
    return True, 0, re.sub("[0-9]+", lambda digits: digits[0].zfill(20), folded), folded


def _no_such_column(prompts: Sequence[Prompt], column: str, asked: str) -> str:
    known = sorted({key for prompt in prompts for key, _ in _cells(prompt)})
    problem = f"These runs have no column {asked[:60]!r}"
    if not known:
        return f"{problem}, nor any other. Add it to the prompts or logs that they are made from."
    near = "".join(f" Did you mean {name}?" for name in get_close_matches(column, known, n=1))
    return f"{problem}.{near} --by takes {first_of(known, _MOST_LISTED)}."
