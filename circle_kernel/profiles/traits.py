"""The keys of a profile file that are not limits: environment, machine, tool and wording."""

import json
import keyword
import os
import re
import shutil
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

from circle_kernel.records import Profile
from circle_kernel.units import MIB, parse_count, parse_duration, parse_size

SHELLS = ("ipython", "exec", "script")
TOOLS = ("python", "shell", "editor")
HELPER_MODULES = ("ace_tools", "caas_jupyter_tools")
PLACEHOLDERS = ("output", "stdout", "stderr", "stdout_json", "stderr_json", "return_code", "wall", "cause")
_PROBED = ("wall", "cpu", "memory", "disk", "files", "processes", "output")
_MOST_PACKAGES, _MOST_CHARS = 2000, 8000


class Trait(NamedTuple):
    field: str
    parse: Callable[[Any, Path], Any]  # gets the value, and the folder that paths are relative to


def trait_lines(profile: Profile) -> dict[str, str]:
    """Each key that the profile sets, with its value as TOML."""
    defaults = {field.name: field.default for field in fields(Profile)}
    return {
        key: json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
        for key, trait in TRAITS.items()
        if (value := getattr(profile, trait.field)) != defaults[trait.field]
    }


def distribution_name(requirement: str) -> str:
    """As package indexes spell it."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement, maxsplit=1)[0]).lower()


def _text(value: Any, _folder: Path = Path()) -> str:
    if not isinstance(value, str) or len(value) > _MOST_CHARS or "\0" in value:
        raise ValueError(f"give text in quotes, of at most {_MOST_CHARS:,} characters")
    return value


def _words(value: Any) -> list[str]:
    if isinstance(value, str):  # a comma before an operator is inside a requirement, as in `a>=1,<2`
        value = [word for word in re.split(r",(?!\s*[<>=!~])(?![^\[]*\])", value) if word.strip()]
    if not isinstance(value, list) or len(value) > _MOST_PACKAGES:
        raise ValueError(
            f'give a list of at most {_MOST_PACKAGES:,} names, such as ["numpy", "tqdm==4.67.1"]'
        )
    return [_text(word).strip() for word in value]


def _packages(value: Any, folder: Path) -> tuple[str, ...]:
    found = []
    for word in _words(value):
        if word.startswith((".", "/", "~")) or re.fullmatch(r"[^@:]*\.whl", word):
            word = os.path.abspath(folder / os.path.expanduser(word))
        elif not re.match(r"[A-Za-z0-9]", word):
            raise ValueError(f"{word!r:.60} is not a requirement, such as numpy==2.3.5")
        if not word.isprintable():
            raise ValueError(f"{word!r:.60} is not one line")
        found.append(word)
    return tuple(found)


def _absent(value: Any, _folder: Path) -> tuple[str, ...]:
    words = _words(value)
    if odd := [word for word in words if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", word)]:
        raise ValueError(f"{odd[0]!r:.60} is not the bare name of a package")
    return tuple(map(distribution_name, words))


def _python(value: Any, folder: Path) -> str:
    """Links are not followed, since a virtual environment's Python is one."""
    if not (name := _text(value).strip()):
        raise ValueError("give the path of a Python, or of a virtual environment")
    path = os.path.abspath(folder / os.path.expanduser(name))
    if os.path.isdir(path):
        return f"{path}/bin/python"
    return path if "/" in name or os.path.exists(path) else shutil.which(name) or path


def _truth(value: Any, _folder: Path) -> bool:
    if (word := str(value).strip().lower()) not in ("true", "false"):
        raise ValueError("give true or false")
    return word == "true"


def _shell(value: Any, _folder: Path) -> str:
    if value not in SHELLS:
        raise ValueError(f"give one of {', '.join(SHELLS)}")
    return str(value)


def _some_of(choices: tuple[str, ...]) -> Callable[[Any, Path], tuple[str, ...]]:
    def parsed(value: Any, _folder: Path) -> tuple[str, ...]:
        if not set(words := _words(value)) <= set(choices):
            raise ValueError(f"give some of {', '.join(choices)}")
        return tuple(words)

    return parsed


def _tools(value: Any, folder: Path) -> tuple[str, ...]:
    if not {"python", "shell"} & set(chosen := _some_of(TOOLS)(value, folder)):
        raise ValueError("give python or shell too, or the model could run nothing")
    return tuple(tool for tool in TOOLS if tool in chosen)


def _between(parse: Callable[[str], float], least: int, most: int) -> Callable[[Any, Path], int]:
    def parsed(value: Any, _folder: Path) -> int:
        if not least <= (number := parse(str(value))) <= most:
            raise ValueError(f"give from {least:,} to {most:,}{' bytes' if parse is parse_size else ''}")
        return int(number)

    return parsed


def _delay(value: Any, _folder: Path) -> float:
    if (seconds := parse_duration(str(value))) > 1:
        raise ValueError("give at most 1s")
    return seconds


def _name(value: Any, _folder: Path) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", name := _text(value)) or keyword.iskeyword(name):
        raise ValueError("give a name of up to 64 letters, digits and underscores")
    return name


def _wording(value: Any, _folder: Path) -> str:
    template = Template(_text(value))
    if not template.is_valid() or not set(template.get_identifiers()) <= set(PLACEHOLDERS):
        raise ValueError(f"`$` must start one of {', '.join(PLACEHOLDERS)}, or be written `$$`")
    return template.template


TRAITS = {
    "python": Trait("python", _python),
    "packages": Trait("packages", _packages),
    "extra_packages": Trait("extra_packages", _packages),
    "absent": Trait("absent", _absent),
    "helper_modules": Trait("helper_modules", _some_of(HELPER_MODULES)),
    "shell": Trait("shell", _shell),
    "stateful": Trait("stateful", _truth),
    "shown_cores": Trait("shown_cores", _between(parse_count, 1, 1024)),
    "shown_memory": Trait("shown_memory_bytes", _between(parse_size, MIB, 2**50)),
    "shown_disk": Trait("shown_disk_bytes", _between(parse_size, MIB, 2**60)),
    "open_files": Trait("open_files", _between(parse_count, 100, 16384)),
    "renames_links": Trait("renames_links", _truth),
    "rename_time": Trait("rename_s", _delay),
    "tools": Trait("tools", _tools),
    "tool_name": Trait("tool_name", _name),
    "tool_argument": Trait("tool_argument", _name),
    "tool_description": Trait("tool_description", _text),
    **{f"{end}_text": Trait(f"{end}_text", _wording) for end in ("result", "error", "timeout", "reset")},
    **{key: Trait(key, _some_of(_PROBED)) for key in ("no_limit_found", "not_measured")},
}
