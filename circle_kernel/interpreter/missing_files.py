"""Why a cell did not find a file that the user can see."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from glob import escape, iglob
from typing import Any

from circle_kernel.text import without_colour

_ABSENCE = re.compile(
    r"FileNotFoundError|PermissionError|no such file|non-existent directory|(unable to|cannot|can't|could not) open"
    r"|\b(file|path|directory|folder)\b.{0,300}(not found|not exist|doesn't exist)",
    re.IGNORECASE,
)
_NO_MODULE = re.compile(r"No module named '([\w.]+)'")
_QUOTED = re.compile(r"""(?=(['"])((?:(?!\1).){1,1000})\1)""")  # they overlap, so a stray quote hides none
_AROUND_NAME = re.compile(
    r"^File | not found\.?$| does not exist\.?$|^.*\(os error 2\): "
)  # numpy, pandas, polars
_MOST_CHARS = 100_000


def names_in(code: str, work: str) -> set[str]:
    """Each name in the work folder that the code has in quotes or imports, among much that is no name."""
    code = code[:_MOST_CHARS]
    modules = re.findall(r"^[ \t]*(?:from|import) +([\w.]+)", code, re.MULTILINE)
    paths = [*_quoted(code), *(f"{module.replace('.', '/')}.py" for module in modules)]
    return {os.path.normpath(path.removeprefix(f"{work}/")) for path in paths}


def explain(
    error: dict[str, Any],
    code: str,
    folder: str,
    work: str,
    kernel_has: Callable[[str], bool],
    why_absent: Callable[[str], str],
) -> str | None:
    """One line, if the error is about a file that is in the notebook's `folder` or elsewhere on the host."""
    for path in _sought(error, code, folder):
        with suppress(OSError, ValueError):  # the code chose it
            whole = os.path.normpath(os.path.join(folder, os.path.expanduser(path.removeprefix(f"{work}/"))))
            name = os.path.relpath(whole, folder)
            if not os.path.exists(whole) or path in (work, ""):
                continue
            if name.split("/")[0] == "..":
                return (
                    f"{path!r:.200} is outside the notebook's folder, where a limited kernel cannot reach. "
                    "Put a copy beside the notebook, and use a kernel installed with --share-folder."
                )
            if name != "." and not kernel_has(name):
                return f"{name!r:.200} is in the notebook's folder but not in the kernel, because {why_absent(name)}."
            if not path.startswith(f"{work}/") and path.startswith(("/", "~")):
                return f"The kernel has its own copy of the notebook's folder, so use the path {name!r:.200}."
    return None


def _sought(error: dict[str, Any], code: str, folder: str) -> Iterator[str]:
    """The paths that the error may be about, the likeliest first."""
    words = without_colour(str(error.get("evalue", ""))[:2000])
    if module := _NO_MODULE.search(words):
        path = module[1].replace(".", "/")
        yield f"{path}.py"
        if next(iglob(f"{escape(folder)}/{path}/*.py"), None):
            yield path
    elif _ABSENCE.search(f"{error.get('ename')}: {words}"):
        yield from _quoted(words)
        yield from (
            os.path.dirname(path) for path in _quoted(words) if not os.path.isabs(path)
        )  # of a new file
        yield _AROUND_NAME.sub("", words.partition("\n")[0])
        for path in _quoted(code[:_MOST_CHARS]):
            if (last := os.path.basename(path)).strip(".") and re.search(
                rf"(?<![\w.]){re.escape(last)}(?![\w.]\w|\w)", words
            ):
                yield path


def _quoted(text: str) -> list[str]:
    return [match[2] for match in _QUOTED.finditer(text)]
