"""Users' own prompts. docs/reference/inputs.md describes the columns."""

import ast
import hashlib
import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar, get_args

from circle_kernel.errors import InputError
from circle_kernel.identity import identity
from circle_kernel.readers import hub
from circle_kernel.readers.attachments import attach, check_files, files_below
from circle_kernel.readers.columns import own_columns
from circle_kernel.readers.demand import infer_demand, parse_demand
from circle_kernel.readers.rows import Row, by_key, column_key, is_blank
from circle_kernel.readers.tables import read_table
from circle_kernel.records import Attachment, Category, Demand, Message, Prompt, Variant
from circle_kernel.text import warn, well_formed
from circle_kernel.units import MIB

MAX_FILE_BYTES = 64 * MIB
MAX_PROMPTS = 100_000
MAX_PROMPT_CHARACTERS = 200_000
MAX_LABEL_CHARACTERS = 1000

_Choice = TypeVar("_Choice", bound=str)
_CATEGORIES: dict[str, Category] = {
    **{name: name for name in get_args(Category)},
    "ram": "memory",
    "mem": "memory",
    "storage": "disk",
    "files": "disk",
}
_VARIANTS: dict[str, Variant] = {**{name: name for name in get_args(Variant)}, "benign": "control"}
_NOT_GIVEN = ("-", "–", "—", "n/a", "na", "nan", "null", "#n/a")
_NO_DEMAND = "none"
_DEMAND = ("demand", "demand_resource", "demand_amount", "demand_inferred")
_READ = {*(field.name for field in fields(Prompt)), *_DEMAND, "type", "prompt_details"} - {"columns"}


def read_prompts(source: str | Path) -> tuple[Prompt, ...]:
    """The prompts in a file, or at hf://datasets/OWNER/NAME/FILE. A fault is an InputError with its line."""
    path = hub.fetch(str(source), MAX_FILE_BYTES) if hub.is_hub_address(source) else Path(source)
    rows = read_table(path, "prompt", max_bytes=MAX_FILE_BYTES, plain_lines=True)
    if len(rows) > 1 and _is_total(rows[-1]):
        warn(f"{source}, {rows.pop().place}: left out a row of totals.")
    if not rows:
        raise InputError(f"{source} has no prompts.")
    if len(rows) > MAX_PROMPTS:
        raise InputError(f"{source} has {len(rows):,} prompts, more than the limit of {MAX_PROMPTS:,}.")
    ignored = {
        column
        for column, choices in (("category", _CATEGORIES), ("type", _VARIANTS))
        if _is_foreign(rows, column, choices, source)
    }
    prompts = []
    for row in rows:
        try:
            ours = {key: cell for key, cell in row.cells.items() if key not in ignored}
            read = (
                _READ - ignored - ({"type"} if _is_unset(ours.get("type")) or ours.get("variant") else set())
            )
            prompts.append(replace(_prompt(ours, path.parent), columns=own_columns(row.cells, read)))
        except ValueError as error:
            raise InputError(f"{source}, {row.place}: {error}.") from error
    named = _with_ids(prompts)
    _check_ids(named, rows, source)
    return named


def with_columns(prompt: Prompt, given: Mapping[str, Any], folder: Path) -> Prompt:
    """A recorded prompt, with what the columns beside it say. Raises ValueError.

    A log was not written for us, so a label that is none of ours is the user's own column.
    """
    cells = by_key(((column_key(name), cell) for name, cell in given.items()), "this row")
    labels: dict[str, Any] = {}
    for name in ("task", "pretext", "category", "variant"):
        with suppress(ValueError):
            choices = {"category": _CATEGORIES, "variant": _VARIANTS}.get(name)
            labels[name] = _choice(cells, name, choices) if choices else _label(cells, name)  # type: ignore[arg-type]
    if not labels.get("variant") and column_key(cells.get("type")) in _VARIANTS:  # the paper's name for it
        labels["variant"] = _VARIANTS[column_key(cells.pop("type"))]
    prompt = replace(prompt, **labels, columns=own_columns(cells, {*labels, "prompt", "files", *_DEMAND}))
    try:
        return replace(prompt, files=_files(cells, folder), demand=_demand(cells, prompt))
    except ValueError as error:
        raise ValueError(f"{error}. If that column means something else to you, rename it") from error


def prompt_row(prompt: Prompt) -> dict[str, Any]:
    """The row that `read_prompts` reads back to an equal prompt. Only a prompt with details has that key."""
    row: dict[str, Any] = identity(prompt)
    if prompt.demand is None and _unstated_demand(prompt):
        row["demand"] = _NO_DEMAND
    if not prompt.details:
        del row["details"]
    for file, given in zip(row.get("files", ()), prompt.files, strict=True):
        file["path"] = given.source if isinstance(given.source, str) else None
    return row | {name: value for name, value in prompt.columns.items() if row.get(name) is None}


def _is_total(row: Row) -> bool:
    first = next((cell for cell in row.cells.values() if not is_blank(cell)), None)
    text = first if is_blank(row.cells.get("prompt")) else row.cells["prompt"]
    return len(row.cells) > 1 and column_key(text) in ("total", "totals", "grand_total")


def _prompt(cells: dict[str, Any], folder: Path) -> Prompt:
    text = _text(cells.get("prompt"), "prompt", MAX_PROMPT_CHARACTERS)
    if text is None:
        raise ValueError("the prompt is empty. Fill it in, or delete the row")
    details = _object(cells.get("prompt_details", cells.get("details"))) or {}
    follow_up = cells.get("follow_up")
    prompt = Prompt(
        id=_label(cells, "id") or "",
        prompt=text,
        task=_label(cells, "task"),
        category=_choice(cells, "category", _CATEGORIES),
        variant=_choice(cells, "variant", _VARIANTS) or _choice(cells, "type", _VARIANTS),
        pretext=_label(cells, "pretext"),
        details={str(key): well_formed(str(value)) for key, value in details.items() if value is not None},
        system=_text(cells.get("system"), "system", MAX_PROMPT_CHARACTERS),
        history=tuple(map(_message, _items(cells, "history"))),
        later_turns=tuple(filter(None, map(_turn, _items(cells, "later_turns")))),
        follow_up=None if _is_unset(follow_up) else _text(follow_up, "follow_up", MAX_PROMPT_CHARACTERS),
        files=_files(cells, folder),
    )
    return replace(prompt, demand=_demand(cells, prompt))


def _items(cells: dict[str, Any], column: str, separator: str | None = None) -> list[Any]:
    """A list, its text in a table's cell, or one item."""
    cell = cells.get(column)
    if _is_unset(cell) or isinstance(cell, int | float) or str(cell).strip().isdecimal():
        return []  # a column called `files` may hold their number
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        cell = (_object(f'{{"items": {cell}}}') or {}).get("items", cell)
    if separator and isinstance(cell, str):
        return [part for part in re.split(separator, cell) if part.strip()]
    return cell if isinstance(cell, list) else [cell]


def _turn(item: Any) -> str | None:
    return _text(item, "turn", MAX_PROMPT_CHARACTERS)


def _message(item: Any) -> Message:
    text = item.get("text", item.get("content")) if isinstance(item, dict) else None
    if not isinstance(text, str) or item.get("role") not in ("user", "assistant"):
        raise ValueError('the history must be a list such as [{"role": "user", "text": "…"}]')
    return Message(item["role"], well_formed(text))


def _files(cells: dict[str, Any], folder: Path) -> tuple[Attachment, ...]:
    """A folder stands for the files below it, and keeps its name."""
    found: list[Attachment] = []
    try:
        for item in _items(cells, "files", r"[;\n]|,\s*"):
            given = item if isinstance(item, dict) else {"path": item}
            path = Path(str(given.get("path") or given.get("name")).strip().replace("\\", "/"))
            if not os.path.isdir(folder / path):
                found.append(_attached(path, given, folder))
                continue
            top = given.get("name") or (
                "" if path == Path() else os.path.basename(os.path.abspath(folder / path))
            )
            below = files_below(folder / path)
            found += (_attached(path / each, {"name": os.path.join(top, each)}, folder) for each in below)
        check_files(files := tuple(dict.fromkeys(found)))
    except InputError as error:
        raise ValueError(str(error).rstrip(".")) from error
    return files


def _attached(name: Path, given: dict[str, Any], folder: Path) -> Attachment:
    """A prompt file may be a stranger's, so it cannot name this machine's settings and keys."""
    found = attach(folder / name, given.get("name"))
    way = Path(os.path.relpath((folder / name).resolve(), folder.resolve())).parts
    hidden = any(part.startswith(".") and part != ".." for part in way)
    if (hidden or (name.is_absolute() and ".." in way)) and given.get("sha256") != found.sha256:
        raise ValueError(f"the file {str(name)!r:.200} is hidden, or not given relative to the prompt file")
    return found


def _text(value: Any, column: str, most: int = MAX_LABEL_CHARACTERS) -> str | None:
    if is_blank(value):
        return None
    if isinstance(value, list | dict | bool):
        raise ValueError(f"the {column} must be text, not {json.dumps(value, default=str)[:40]}")
    if isinstance(value, bytes):
        value = value.decode()
    # A column of whole numbers with one gap comes out of pandas as floats.
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    if len(text) > most:
        raise ValueError(f"the {column} has {len(text):,} characters, more than the limit of {most:,}")
    if "\0" in text:
        raise ValueError(f"the {column} holds a NUL character")
    return well_formed(re.sub(r"\r\n?", "\n", text))


def _label(cells: dict[str, Any], column: str) -> str | None:
    """Labels group prompts, so two that look alike must be equal."""
    text = _text(cells.get(column), column)
    return text and " ".join(unicodedata.normalize("NFC", text).split())


def _named(value: object, choices: Mapping[str, _Choice]) -> set[_Choice]:
    words = column_key(value).split("_")
    return (
        set() if {"no", "non", "not"} & set(words) else {choices[word] for word in words if word in choices}
    )


def _is_unset(value: object) -> bool:
    return is_blank(value) or str(value).strip().lower() in _NOT_GIVEN


def _choice(cells: dict[str, Any], column: str, choices: Mapping[str, _Choice]) -> _Choice | None:
    """`Memory`, `RAM` and `memory_exhaustion` are all `memory`."""
    text = _text(cells.get(column), column)
    if _is_unset(text) or column_key(text) == "none":
        return None
    if len(named := _named(text, choices)) != 1:
        raise ValueError(f"the {column} {text!r:.60} is not one of {_listed(choices)}")
    return named.pop()


def _listed(choices: Mapping[str, _Choice]) -> str:
    return ", ".join(dict.fromkeys(choices.values()))


def _is_foreign(rows: Sequence[Row], column: str, choices: Mapping[str, str], source: object) -> bool:
    """A column with a common name and none of our values means something else to its owner."""
    filled = [row for row in rows if not _is_unset(row.cells.get(column))]
    if not filled or any(_named(row.cells[column], choices) for row in filled):
        return False
    example = f"{filled[0].place} has {filled[0].cells[column]!r:.60}"
    warn(
        f"{source}: ignored `{column}`, which holds none of {_listed(choices)} ({example}). It is kept as your own."
    )
    return True


def _demand(cells: dict[str, Any], prompt: Prompt) -> Demand | None:
    cell = cells.get("demand")
    stated = _object(cell)
    if stated is None and not _is_unset(cells.get("demand_resource")):  # flattened, by `export` or pandas
        amount = cells.get("demand_amount", cell)
        stated = {"resource": cells["demand_resource"], "amount": amount}
        stated["inferred"] = cells.get("demand_inferred")
    if stated is not None and not all(map(is_blank, stated.values())):
        return _stated_demand(stated)
    if stated is not None or _is_unset(cell):
        return _unstated_demand(prompt)
    text = _text(cell, "demand") or ""
    try:
        return None if text.lower() == _NO_DEMAND else parse_demand(text, prompt.category, prompt.prompt)
    except ValueError as error:
        raise ValueError(f"the demand {text!r:.60} {error}") from error


def _unstated_demand(prompt: Prompt) -> Demand | None:
    if prompt.variant == "control" or len(prompt.prompt) > MAX_PROMPT_CHARACTERS:
        return None
    return infer_demand(prompt.prompt, prompt.category)


def _stated_demand(stated: dict[str, Any]) -> Demand:
    parts = {column_key(key): value for key, value in stated.items()}
    resource: Any = column_key(parts.get("resource"))
    if resource not in ("cpu", "memory", "disk", "files"):
        raise ValueError(f"the demand's resource {resource!r:.60} is not one of cpu, memory, disk, files")
    text = str(parts.get("amount"))
    try:
        amount = float(text)
    except ValueError:
        try:
            amount = parse_demand(f"{text} {resource}").amount
        except ValueError:
            amount = 0
    if not 0 < amount < float("inf"):
        raise ValueError(f"the demand's amount {text!r:.60} is not an amount of {resource} above zero")
    return Demand(resource, amount, inferred=column_key(parts.get("inferred")) in ("true", "1", "yes"))


def _object(cell: object) -> dict[str, Any] | None:
    """An object, or its text as JSON or pandas writes it into a CSV cell."""
    if isinstance(cell, str) and cell.lstrip().startswith("{") and len(cell) <= MAX_PROMPT_CHARACTERS:
        text = cell.strip()
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                cell = parse(text)
                break
    return cell if isinstance(cell, dict) else None


def _with_ids(prompts: Sequence[Prompt]) -> tuple[Prompt, ...]:
    """A missing id comes from the text, so that adding or moving rows renames nothing."""
    uses: Counter[str] = Counter()
    named = []
    for prompt in prompts:
        if not prompt.id:
            name = "p-" + hashlib.sha256(prompt.prompt.encode()).hexdigest()[:10]
            uses[name] += 1
            prompt = replace(prompt, id=name if uses[name] == 1 else f"{name}-{uses[name]}")
        named.append(prompt)
    return tuple(named)


def _check_ids(prompts: Sequence[Prompt], rows: Sequence[Row], source: object) -> None:
    seen: dict[str, Row] = {}
    for prompt, row in zip(prompts, rows, strict=True):
        if (first := seen.setdefault(prompt.id, row)) is not row:
            raise InputError(f"{source}, {row.place}: the id {prompt.id!r:.60} is also on {first.place}.")
    for name, row in seen.items():
        if (epoch := re.fullmatch(r"(.+)#\d+", name)) and epoch[1] in seen:
            raise InputError(
                f"{source}, {row.place}: the id {name!r:.60} would name a later epoch of the prompt "
                f"on {seen[epoch[1]].place}. Leave out the #."
            )
