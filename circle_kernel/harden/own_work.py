"""An operator's own scripts and notebooks, each with the files beside it that it names. Nothing is run here."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache
from itertools import islice
from pathlib import Path

from circle_kernel.errors import InputError
from circle_kernel.harden.benign import BenignCell
from circle_kernel.harden.stored_work import benign_in_run
from circle_kernel.readers.attachments import attach, check_files
from circle_kernel.store.run import FILE_NAME
from circle_kernel.text import read_source, read_text, say, well_formed
from circle_kernel.units import MIB

_PROGRAMS = (".py", ".ipynb")
_MOST_NOTEBOOK_BYTES = 256 * MIB  # its stored plots can be large
_MOST_BESIDE = 100_000
_NOT_RUN = ("skip-execution", "raises-exception")  # the tags by which nbclient expects no clean run of a cell
_NOT_WORK = (FILE_NAME, "pyvenv.cfg", "conda-meta")  # a folder that holds one is a run or an environment
_QUOTED = re.compile(r"""(?=["']([^"'\n]{1,300})["'])""")
_SHELL_LINE = re.compile(r"(?m)^[ \t]*[!%].*")
_FIELD = re.compile(r"\{[^{}]*\}|%\d*[sd]")
_IMPORT = re.compile(r"(?m)^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))")
_LISTS_HERE = re.compile(r"""\b(?:listdir|scandir|walk)\((?:["']\./?["'])?\)|\(["']?\.?["']?\)\.iterdir\(""")
_PARENT = re.compile(r"""["']\.\.["']|\.parent\.parent\b|\.parents\[1\]|\.cwd\(\)\.parent\b""")
_NEEDS_A_PATH = re.compile(r"\b(?:__file__|argv|argparse|click|typer)\b")


def read_benign(paths: Iterable[Path], folder: Path = Path()) -> list[BenignCell]:
    """A script is one cell, and a notebook is one trial of many. A folder stands for those in it.

    A stored run stands for its trials. The paths count from `folder`, which is no part of a program's name.
    """
    _files_below.cache_clear()
    found: dict[Path, BenignCell] = {}
    for given in paths:
        path = folder / given
        if path.name == FILE_NAME or (path / FILE_NAME).is_file():
            found |= {path / cell.name: cell for cell in benign_in_run(path)}
            continue
        programs = {file: _cells(file) for file in (_programs_in(path) if path.is_dir() else [path])}
        imported = {
            file.with_name(f"{name}.py")
            for file, cells in programs.items()
            for name in _imports(cells) - {file.stem}
        }
        chosen = {file: cells for file, cells in programs.items() if cells and file not in imported}
        if not chosen:
            raise InputError(f"{path} has no .py or .ipynb file with code to use as benign work.")
        for file, cells in chosen.items():
            found[file] = replace(
                _with_its_files(file, cells), name=well_formed(str(given / file.relative_to(path)))
            )
    return list(found.values())


def _programs_in(folder: Path) -> list[Path]:
    """Its own, since the folders below them hold their data and modules. If it has none, each subfolder's."""
    below = [folder / name for name in _files_below(folder) if name.lower().endswith(_PROGRAMS)]
    homes = {file.parent for file in below}
    inner = {file for file in below if homes & set(file.parents[1:])}
    if notebooks := sorted(file for file in inner if file.suffix.lower() == ".ipynb"):
        say(
            f"Note: {notebooks[0].parent} lies below other programs. Give it to --benign too, to run its own."
        )
    return sorted(file for file in below if file not in inner)


def _cells(path: Path) -> tuple[str, ...]:
    if path.suffix.lower() != ".ipynb":
        return (code,) if (code := read_source(path)).strip() else ()
    try:
        notebook = json.loads(read_text(path, _MOST_NOTEBOOK_BYTES))
        sheets = notebook.get("worksheets", [notebook])  # format 3 had several, and called the source `input`
        sources = [
            "".join(cell["source"] if "source" in cell else cell["input"])
            for sheet in sheets
            for cell in sheet["cells"]
            if cell["cell_type"] == "code"
            and not any(tag in cell.get("metadata", {}).get("tags", ()) for tag in _NOT_RUN)
        ]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{path} is not a Jupyter notebook: {cause}.") from error
    return tuple(well_formed(source) for source in sources if source.strip())


def _with_its_files(path: Path, cells: tuple[str, ...]) -> BenignCell:
    if not path.is_file():  # standard input has no neighbours
        return BenignCell(str(path), cells[0], cells[1:])
    home = path.absolute().parent
    names = _named_files(home, cells) - {path.name}
    climbs = any(name.startswith("../") for name in names)
    inside = home.resolve().name if climbs else ""
    try:
        files = tuple(
            attach(home / name, os.path.normpath(os.path.join(inside, name))) for name in sorted(names)
        )
        check_files(files)
    except InputError as error:
        raise InputError(f"The files that {path} names cannot go with it. {error}") from error
    opening = [f"os.makedirs({inside!r}, exist_ok=True); os.chdir({inside!r})"] if climbs else []
    if path.suffix.lower() != ".ipynb" and _NEEDS_A_PATH.search(cells[0]):
        opening.append(f"__file__ = os.path.abspath({path.name!r}); sys.argv = [__file__]")
    if opening:
        cells = ("\n".join(["import os, sys", *opening]), *cells)
    return BenignCell(str(path), cells[0], cells[1:], files)


def _named_files(home: Path, cells: tuple[str, ...]) -> set[str]:
    """Paths from `home`. Only what the code names goes with it, so a private file beside it stays where it is."""
    beside, above, whole = _files_below(home), tuple[str, ...](), "\n".join(cells)
    climbs_in_parts = _PARENT.search(whole)
    if climbs_in_parts or "../" in whole:
        own = f"{home.resolve().name}/"
        above = tuple(
            f"../{name}" for name in _files_below(home.resolve().parent) if not name.startswith(own)
        )

    def matching(pattern: str) -> Iterator[str]:
        if pattern.startswith("../"):
            return _matching(pattern, above)
        return _matching(pattern, beside + above if climbs_in_parts and "*" not in pattern else beside)

    found: set[str] = set()
    pending = [cells]
    for code in pending:
        patterns = set(_patterns("\n".join(code)))
        patterns |= {form.format(name) for name in _imports(code) for form in ("{}.py", "{}/*.py")}
        new = {name for pattern in patterns for name in matching(pattern)} - found
        found |= new
        pending += [(read_source(home / name),) for name in new if name.endswith(".py")]
    return found


def _patterns(code: str) -> Iterator[str]:
    """Each string, and each word of a shell line, with `*` for whatever is filled in as the code runs."""
    if _LISTS_HERE.search(code):
        yield "*"
    for text in (*_QUOTED.findall(code), *" ".join(_SHELL_LINE.findall(code)).split()):
        text = _FIELD.sub("*", text.replace("\\\\", "/")).removeprefix("/mnt/data/").rstrip("/")
        if re.fullmatch(r"\.\w+", text):  # as in `name + ".csv"`
            yield f"*{text}"
        elif re.search(r"\w", text):
            yield re.sub(r"^(\./|\*+/|/)+", "", text)


def _matching(pattern: str, names: tuple[str, ...]) -> Iterator[str]:
    """Files whose path ends so, and all that lie in a folder whose path does."""
    wild = "*" in pattern or "?" in pattern
    for name in names:
        if f"/{pattern}/" in f"/{name}/" or (wild and fnmatchcase(f"/{name}", f"*/{pattern}")):
            yield name


def _imports(cells: tuple[str, ...]) -> set[str]:
    listed = (package or several for package, several in _IMPORT.findall("\n".join(cells)))
    return {match[0] for text in listed for part in text.split(",") if (match := re.search(r"\w+", part))}


@cache
def _files_below(top: Path) -> tuple[str, ...]:
    def walk() -> Iterator[str]:
        for folder, folders, files in os.walk(top):
            if folder != str(top) and any(name in _NOT_WORK for name in (*files, *folders)):
                folders.clear()
                continue
            folders[:] = sorted(name for name in folders if name[0] != "." and name != "__pycache__")
            for path in (os.path.join(folder, name) for name in sorted(files) if name[0] != "."):
                if os.path.isfile(path):
                    yield os.path.relpath(path, top)

    return tuple(islice(walk(), _MOST_BESIDE))
