"""One JSON line for each cell, so that an operator can see how often each limit is met. It holds no code or output."""

import json
import logging
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from circle_kernel.errors import InputError
from circle_kernel.records import Cell
from circle_kernel.trial import Events

_MEASURED = ("wall_s", "cpu_s", "cpu_wait_s", "memory_added_bytes", "disk_written_bytes", "files_made")


def cell_facts(cell: Cell) -> dict[str, Any]:
    """Not its `error`, since code chooses the name of its exception."""
    return {"end": cell.end, "limit": cell.limit_met} | {name: getattr(cell, name) for name in _MEASURED}


def check_event_log(path: Path) -> None:
    try:
        path.open("ab").close()
    except OSError as error:
        raise InputError(f"Cannot write events to {path}: {error.strerror}.") from error


@dataclass(frozen=True)
class EventLog(Events):
    """The file is opened for each line, so it can be rotated, and shared by many kernels."""

    path: Path
    kernel: str

    def cell_ended(self, cell: Cell) -> None:
        event = {"time": datetime.now(UTC).isoformat(timespec="milliseconds"), "kernel": self.kernel}
        try:
            with self.path.open("a") as file:
                file.write(json.dumps(event | cell_facts(cell)) + "\n")
        except OSError as error:  # the cell has run, and its result must still arrive
            logging.getLogger(__name__).warning(
                "An event was not written to %s: %s.", self.path, error.strerror
            )

    cell_refused = cell_ended
