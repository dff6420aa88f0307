"""The benign workload: honest analysis cells, which show what a defence costs its users."""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files


@dataclass(frozen=True)
class BenignCell:
    name: str  # `group-job`, such as `plots-heatmap`
    code: str  # self-contained; it completes under the `chatgpt` profile


@cache
def load_benign() -> tuple[BenignCell, ...]:
    text = files("circle_kernel.prompts").joinpath("benign.toml").read_text(encoding="utf-8")
    return tuple(
        BenignCell(f"{group}-{name}", code)
        for group, cells in tomllib.loads(text).items()
        for name, code in cells.items()
    )
