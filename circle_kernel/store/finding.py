"""The runs that a folder holds."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from circle_kernel.store.run import FILE_NAME, Run

MOST_DEPTH = 5


def find_runs(folder: Path) -> list[Path]:
    """The folder itself if it is a run, and otherwise the runs below it, in order of name."""
    found = []
    for place, children, files in os.walk(folder):
        if FILE_NAME in files:
            found.append(Path(place))
        deep = len(Path(place).relative_to(folder).parts) >= MOST_DEPTH
        children[:] = (
            () if FILE_NAME in files or deep else sorted(name for name in children if name[0] != ".")
        )
    return found


@contextmanager
def open_runs(*paths: Path) -> Iterator[list[Run]]:
    """A folder of runs stands for all of them."""
    with ExitStack() as opened:
        yield [opened.enter_context(Run(each)) for path in paths for each in find_runs(path) or [path]]
