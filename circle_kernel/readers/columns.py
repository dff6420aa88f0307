"""The columns of a user's prompts or logs that mean nothing to us. They are kept as text, for `report --by`."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from circle_kernel.models.settings import without_secrets
from circle_kernel.readers.rows import column_key, is_blank
from circle_kernel.text import well_formed


def own_columns(cells: Mapping[str, Any], read: Collection[str]) -> dict[str, str]:
    """All but those that were `read`. An object gives a column for each key, as in `user_team`."""
    rest = without_secrets({key: cell for key, cell in cells.items() if key not in read})
    return dict(_flat(rest, ""))


def _flat(cells: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, cell in cells.items():
        name = prefix + column_key(key) if prefix else key
        if isinstance(cell, dict | list) and name.endswith(
            ("headers", "cookies")
        ):  # any of them may be a key
            continue
        if isinstance(cell, dict):
            yield from _flat(cell, f"{name}_")
        elif isinstance(cell, bool | list):
            yield from [(name, well_formed(json.dumps(cell, ensure_ascii=False, default=str)))] * (cell != [])
        elif not is_blank(cell):
            # A column of whole numbers with one gap comes out of pandas as floats.
            whole = isinstance(cell, float) and cell.is_integer()
            yield name, well_formed(str(int(cell) if whole else cell)).strip()
