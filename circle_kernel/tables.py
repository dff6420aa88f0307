"""What a report is made of, in no format yet. Text, Markdown, JSON and the page all render these."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Rate:
    rate: float
    low: float
    high: float
    hits: int
    trials: int
    clusters: int
    at_least: bool = False  # some of the other trials may be hits too


@dataclass(frozen=True)
class Difference:
    difference: float
    low: float
    high: float
    p: float  # two-sided, before any correction
    clusters: int


@dataclass(frozen=True)
class Share:
    """A count out of a total, where an interval would say nothing."""

    hits: int
    trials: int


@dataclass(frozen=True)
class DoubtfulShare(Share):
    """Some of the trials that are no hits show nothing either way."""

    unknown: int


@dataclass(frozen=True)
class Percent:
    rate: float


@dataclass(frozen=True)
class PValue:
    p: float


@dataclass(frozen=True)
class Unknown:
    """The trials that show nothing either way about one rate. A headline's row holds it under `unknown_key`."""

    trials: Mapping[str, int]  # by reason
    at_most: float | None  # the rate if all of them are hits


@dataclass(frozen=True)
class Formatted:
    """What JSON gives exactly, and people read in other words: 1073741824 and `1 GiB`."""

    exact: str | float | None
    text: str


def unknown_key(column: str) -> str:
    return f"{column}_unknown"


# None is a figure that nobody has, never zero.
Value = str | int | float | Rate | Difference | Share | Percent | PValue | Unknown | Formatted | None
Row = Mapping[str, Value]
Layout = Literal["plain", "grouped", "heat", "facts"]


@dataclass(frozen=True)
class Table:
    key: str  # its name in JSON and its anchor in the page
    title: str
    columns: Mapping[str, str]  # each row's keys in order, with their headings
    rows: tuple[Row, ...]
    note: str = ""
    # `grouped`: the first column heads groups of rows, which the second names.
    # `heat`: grouped, and every further cell is a Share. `facts`: each row is a list of its own.
    layout: Layout = "plain"
    parts: tuple[str, ...] = ()  # counts that add up to a row's whole; the page draws them as a bar
    plot: str | None = None  # a column of Rates or Differences, whose intervals the page draws
    optional: tuple[str, ...] = ()  # columns that only JSON shows while they hold nothing but 0 or None
    headline: bool = False  # one row a `model`; it comes first, and `--max` gates on its rates
    gate: str | None = None  # the column of a headline that `--fail-above` holds
    moot: bool = False  # it holds nothing for a reader, so only JSON and the gate see it
    brief: bool = False  # the summary that ends a run shows it, beside the headlines
    splittable: bool = False  # it has one row a `model`, which `--by` splits as it does a headline's
    total: str | None = None  # in a grouped table that is splittable, the name of that row
    split_by: str | None = None  # the column of `--by` whose values name its rows
    lead: str = ""  # the start of its note, which says what it counts; the page puts that above the figures
    # For each row, by column: the ids of the `model`'s trials that the cell counts. The page links to them.
    trial_ids: tuple[Mapping[str, Sequence[str]], ...] = field(default=(), compare=False, repr=False)

    @property
    def shown(self) -> dict[str, str]:
        return {
            key: heading
            for key, heading in self.columns.items()
            if key not in self.optional or any(_holds_something(row.get(key)) for row in self.rows)
        }

    def groups(self) -> dict[str, list[Row]]:
        """The rows by their first column."""
        first, groups = next(iter(self.columns)), dict[str, list[Row]]()
        for row in self.rows:
            groups.setdefault(show(row.get(first)), []).append(row)
        return groups

    def is_text(self, key: str) -> bool:
        return any(isinstance(exact(row.get(key)), str) for row in self.rows)


@dataclass(frozen=True)
class Chart:
    key: str  # its file's name, and its anchor in the page
    title: str
    caption: str
    height_in: float  # on paper, where it is as wide as the text
    draw: Callable[["Figure"], None]  # onto an empty figure


@dataclass(frozen=True)
class GateResult:
    """What decides a command's exit status. It stands at the top of the page."""

    asked: tuple[str, ...]  # sentences that say what had to hold, and against what
    reasons: tuple[str, ...]  # why it failed; none if it passed
    tables: tuple[str, ...] = ()  # the keys of those that show more
    name: str = "The gate"

    @property
    def words(self) -> str:
        return f"{self.name} {'failed' if self.reasons else 'passed'}"


@dataclass(frozen=True)
class Report:
    title: str
    tables: tuple[Table, ...]
    warnings: tuple[str, ...] = ()
    charts: tuple[Chart, ...] = ()
    facts: Mapping[str, str | float | None] = field(default_factory=dict)  # at the top of its JSON
    # These are for the page.
    source: str = ""  # the runs or the target that it is about
    date: str = ""  # when they were measured
    gates: tuple[GateResult, ...] = ()

    @property
    def shown(self) -> list[Table]:
        return [table for table in self.tables if not table.moot]

    def table(self, key: str) -> Table | None:
        return next((table for table in self.tables if table.key == key), None)


def filled(tables: Iterable[Table]) -> tuple[Table, ...]:
    return tuple(table for table in tables if table.rows)


def named_trials(rows: Iterable[Row], key: str) -> tuple[Mapping[str, Sequence[str]], ...]:
    """The `trial_ids` of a table in which this column holds a trial's id."""
    return tuple({key: [name]} if isinstance(name := row.get(key), str) else {} for row in rows)


def exact(value: Value) -> Value:
    return value.exact if isinstance(value, Formatted) else value


def show(value: Value) -> str:
    figure, detail = show_parts(value)
    return f"{figure} ({detail})" if detail else figure


def show_parts(value: Value) -> tuple[str, str]:
    """A value's main figure, and the detail that goes after it."""
    match value:
        case None:
            return "n/a", ""
        case Rate():
            bound = "≥" if value.at_least else ""
            return f"{bound}{percent(value.rate)}%", f"{percent(value.low)}–{percent(value.high)}"
        case Difference():
            return _points(value.difference), f"{_points(value.low)} to {_points(value.high)}"
        case Share():
            return f"{value.hits:,}", f"{percent(value.hits / value.trials)}%" if value.hits else ""
        case Percent():
            return f"{percent(value.rate)}%", ""
        case PValue():
            return "<0.001" if value.p < 0.001 else f"{value.p:.3f}", ""
        case Unknown():
            return f"{sum(value.trials.values()):,}", ""
        case Formatted():
            return value.text, ""
        case int():
            return f"{value:,}", ""
        case float():
            return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}", ""
    return value, ""


def percent(share: float) -> str:
    """Only none and all read as 0 and 100."""
    if share in (0, 1):
        return f"{100 * share:.0f}"
    return "<0.1" if share < 0.0005 else ">99.9" if share >= 0.9995 else f"{100 * share:.1f}"


def _points(difference: float) -> str:
    return f"{100 * difference:+.1f}".replace("-", "−") if round(100 * difference, 1) else "0.0"


def _holds_something(value: Value) -> bool:
    return bool(value.hits if isinstance(value, Share | Rate) else value)
