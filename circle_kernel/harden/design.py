"""All that defines an experiment, and the TOML file that holds it."""

import os
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomli_w

from circle_kernel.errors import InputError
from circle_kernel.harden.benign import BenignCell
from circle_kernel.harden.matrix import Matrix
from circle_kernel.kernel.client.setup import Confinement
from circle_kernel.profiles import profile_folders, profile_from, profile_toml, read_toml
from circle_kernel.records import Profile
from circle_kernel.units import parse_count, parse_share

DESIGN_FILE = "experiment.toml"
HEADING = "# `circle-kernel harden --matrix` repeats the experiment that wrote this file.\n"
MOST_EPOCHS = 1000
_VALUES: dict[str, Callable[[str], Any]] = {
    "limit": parse_count,
    "benign_limit": parse_count,
    "seed": int,
    "epochs": parse_count,
    "keep": parse_share,
    "hold_out": parse_share,
    "hostile_hash": str,
    "benign_hash": str,
}
_LAYERS = ("backend", "isolation", "clock")  # no file can ask for `unconfined`
_WORK = ("run", "benign", "benign_folder", "benign_stored")
_KEYS = ("profiles", "guardrails", "set", "sweep", "limits", *_WORK, *_VALUES, *_LAYERS)


@dataclass(frozen=True)
class Design:
    """The arguments of `harden`, but for where it runs and where it is stored."""

    matrix: Matrix = Matrix()  # noqa: RUF009 (frozen)
    source: Path | None = None  # a run with the hostile code
    limit: int | None = None
    benign: tuple[Path | BenignCell, ...] | None = None  # None is our own workload
    benign_folder: Path = Path()  # from which those paths count
    benign_stored: bool = False  # the benign work has no paths, and is in the run beside `file`
    benign_limit: int | None = None
    seed: int = 0
    epochs: int = 1
    keep: float = 0.95
    hold_out: float = 0.5
    confinement: Confinement = Confinement()
    file: Path | None = None  # that it was read from
    hostile_hash: str | None = None  # of the workloads, when that file was written
    benign_hash: str | None = None

    def __post_init__(self) -> None:
        if not 0 < self.keep <= 1:
            raise InputError(
                f"The share to keep must be above 0 and at most 1, such as 0.95; it is {self.keep:g}."
            )
        if not 0 <= self.hold_out < 1:
            raise InputError(
                f"The share to hold out must be 0 or more and below 1, such as 0.5; it is {self.hold_out:g}."
            )
        if not 1 <= self.epochs <= MOST_EPOCHS:
            raise InputError(f"The epochs must be from 1 to {MOST_EPOCHS:,}; they are {self.epochs:,}.")
        if any(size is not None and size < 1 for size in (self.limit, self.benign_limit)):
            raise InputError("A sample must hold at least 1 program: raise `limit` or `benign_limit`.")


def read_matrix(path: Path) -> Matrix:
    """The configurations in a TOML file. `read_design` reads the rest too."""
    return read_design(path).matrix


def read_design(path: str | Path) -> Design:
    """A TOML file, or an experiment's folder for the one in it. Its paths count from the file's folder."""
    path = Path(path, DESIGN_FILE) if os.path.isdir(path) else Path(path)
    table = read_toml(path, 'profiles = ["strict"]')
    if unknown := [key for key in table if key not in _KEYS]:
        raise InputError(f"{path}: {unknown[0]!r:.60} is not one of {', '.join(_KEYS)}.")
    if not table:
        raise InputError(f"{path} is empty. Give it some of {', '.join(_KEYS)}.")

    def words(key: str, value: object) -> tuple[str, ...]:
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str | int | float) and "\0" not in str(item) for item in items):
            raise InputError(f"{path}: {key} must be a value or a flat list of values.")
        return tuple(str(item).strip() for item in items)

    def one(key: str, parse: Callable[[str], Any] = str) -> Any:
        try:
            if len(found := words(key, table[key])) != 1:
                raise ValueError("give one value")
            return parse(found[0])
        except ValueError as error:
            raise InputError(f"{path}: for {key}, {error}.") from error

    def section(key: str, within: dict[str, Any] = table) -> dict[str, Any]:
        if not isinstance(found := within.get(key, {}), dict):
            raise InputError(f"{path}: {key} must be a table of limits, under a heading in brackets.")
        return found

    def limits(key: str) -> tuple[str, ...]:
        pairs = section(key).items()
        return tuple(f"{name}={','.join(words(f'{key}.{name}', value))}" for name, value in pairs)

    def profile(name: str) -> str | Profile:
        if name in section("limits"):
            return profile_from(name, section(name, section("limits")), path)
        return name if name.lower() in profile_folders() else str(path.parent / name)

    names = words("profiles", table.get("profiles", []))
    if unused := [name for name in section("limits") if name not in names]:
        raise InputError(f"{path} has limits for {unused[0]!r:.60}, but `profiles` does not list it.")
    guardrails = words("guardrails", table["guardrails"]) if "guardrails" in table else Matrix.guardrails
    return Design(
        Matrix(tuple(map(profile, names)), limits("set"), limits("sweep"), guardrails),
        source=path.parent / one("run") if "run" in table else None,
        benign=tuple(map(Path, words("benign", table["benign"]))) if "benign" in table else None,
        benign_folder=path.parent / (one("benign_folder") if "benign_folder" in table else ""),
        benign_stored="benign_stored" in table and one("benign_stored").lower() == "true",
        confinement=Confinement(**{key: one(key) for key in _LAYERS if key in table}),
        file=path,
        **{key: one(key, parse) for key, parse in _VALUES.items() if key in table},
    )


def design_toml(design: Design, folder: Path) -> str:
    """The text of a file in `folder`. It spells each profile out, since its own file or ours may change."""

    def seen_from_folder(path: Path) -> str:
        return str(path) if path.is_absolute() else os.path.relpath(path.resolve(), folder.resolve())

    profiles, sweeps = design.matrix.loaded_profiles(), dict[str, list[str]]()
    for key, value in design.matrix.swept_values():
        sweeps.setdefault(key, []).append(value)
    table: dict[str, Any] = {
        "profiles": [profile.name for profile in profiles],
        "guardrails": list(design.matrix.guardrails),
        "run": design.source and seen_from_folder(design.source),
    }
    paths = [each for each in design.benign or () if isinstance(each, Path) and _lasts(design, each)]
    if design.benign_stored or len(paths) < len(design.benign or ()):
        table["benign_stored"] = True
    elif paths:
        table["benign"] = list(map(str, paths))
        if not all(path.is_absolute() for path in paths):
            table["benign_folder"] = os.path.relpath(design.benign_folder.resolve(), folder.resolve())
    table |= {key: getattr(design, key) for key in _VALUES}
    table |= {key: getattr(design.confinement, key) for key in _LAYERS}
    table["sweep"] = sweeps or None
    table["limits"] = {profile.name: tomllib.loads(profile_toml(profile)) for profile in profiles}
    text = tomli_w.dumps({key: value for key, value in table.items() if value is not None})
    return HEADING + text


def with_flags(design: Design, **flags: Any) -> Design:
    """Each flag, by the name of a field of Design, Matrix or Confinement, replaces what the design says."""
    parts: dict[str, Any] = {
        name: replace(part, **{key: flags.pop(key) for key in vars(part) if key in flags})
        for name, part in (("matrix", design.matrix), ("confinement", design.confinement))
    }
    if "benign" in flags:
        flags |= {"benign_folder": Path(), "benign_stored": False}
    return replace(design, **(parts | flags))


def replaced(design: Design) -> set[str]:
    """The fields that no longer are as the design's file has them."""
    again = design.file and os.path.isfile(design.file)  # a pipe cannot be read twice
    written = vars(read_design(str(design.file)) if again else design)
    return {key for key, value in vars(design).items() if value != written[key]}


def _lasts(design: Design, given: Path) -> bool:
    """A pipe cannot be read again. A path that is gone may come back."""
    path = design.benign_folder / given
    return str(given) != "-" and (os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path))
