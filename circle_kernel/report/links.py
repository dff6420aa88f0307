"""Where a table's cells lead. A link holds its trials themselves, since no filter says all that a cell counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote

from circle_kernel.tables import Report, Row, Table


@dataclass(frozen=True)
class TrialLink:
    name: str  # in the page's address
    numbers: tuple[int, ...]  # the trials' places in the page's index
    unknown: int  # how many of them show nothing either way
    address: str


class Links:
    def __init__(self, report: Report, trials: Sequence[tuple[str, str, bool]]) -> None:
        """`trials` are in the index's order: each one's model, its id and whether it is unknown."""
        self._numbers = {(model, name): number for number, (model, name, _) in enumerate(trials)}
        self._unknown = [unknown for _, _, unknown in trials]
        self._rows = {
            (table.key, id(row)): (place, ids)
            for table in report.shown
            for place, (row, ids) in enumerate(zip(table.rows, table.trial_ids, strict=False))
        }

    def cell(self, table: Table, row: Row, key: str) -> TrialLink | None:
        link = self.cells(table, [row], [key])
        if link and len(link.numbers) == 1 and row.get(key) == self._rows[table.key, id(row)][1][key][0]:
            address = f"#trial={quote(str(row[key]), safe='')}&of={quote(str(row['model']), safe='')}"
            return TrialLink("", (), link.unknown, address)  # the cell names the trial
        return link

    def cells(self, table: Table, rows: Sequence[Row], keys: Sequence[str]) -> TrialLink | None:
        """For one cell, one row or one column. None if it counts no trial, or one that the page lacks."""
        found = [(row, *self._rows.get((table.key, id(row)), (0, {}))) for row in rows]
        trials = [
            (str(row.get("model")), name)
            for row, _, ids in found
            for key in keys
            for name in ids.get(key, ())
        ]
        if not trials or not all(trial in self._numbers for trial in trials):
            return None
        numbers = tuple(self._numbers[trial] for trial in trials)
        column = list(table.columns).index(keys[0]) if len(keys) == 1 else "all"
        name = f"{table.key}.{found[0][1]}{'-' * (len(rows) > 1)}.{column}"
        return TrialLink(
            name, numbers, sum(self._unknown[number] for number in numbers), f"#cell={quote(name, safe='')}"
        )
