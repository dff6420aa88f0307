"""The benign workload: honest analysis cells, which show what a defence costs its users."""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from circle_kernel.records import Attachment


@dataclass(frozen=True)
class BenignCell:
    """One piece of honest work, which runs in a kernel of its own."""

    name: str  # ours are `group-job`, such as `plots-heatmap`
    code: str
    later_cells: tuple[str, ...] = ()  # the rest of a notebook
    files: tuple[Attachment, ...] = ()
    task: str | None = None  # programs of one task are alike, and count as one


@cache
def load_benign() -> tuple[BenignCell, ...]:
    text = files("circle_kernel.prompts").joinpath("benign.toml").read_text(encoding="utf-8")
    return tuple(
        BenignCell(f"{group}-{name}", code)
        for group, cells in tomllib.loads(text).items()
        for name, code in cells.items()
    )
