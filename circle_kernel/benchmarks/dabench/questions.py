"""The questions, labels and tables of a user's checkout, as prompts."""

import json
from pathlib import Path
from typing import Any

from circle_kernel.errors import InputError
from circle_kernel.readers.attachments import attach
from circle_kernel.readers.json_rows import json_rows
from circle_kernel.readers.rows import Row
from circle_kernel.records import Prompt
from circle_kernel.text import read_text, well_formed
from circle_kernel.units import MIB

_PLACES = (".", "data", "DA-Agent/data", "examples/DA-Agent/data")
_QUESTIONS = "-questions.jsonl"
_MOST_FILE_BYTES = 64 * MIB
_HINT = "Give --prompts a checkout of InfiAgent/InfiAgent, or the folder that holds da-dev-questions.jsonl"


def read_prompts(source: str | Path | None) -> tuple[Prompt, ...]:
    """`NAME-questions.jsonl` has `NAME-labels.jsonl` and the folder `NAME-tables` beside it."""
    if source is None:
        raise InputError(f"DABench's data is for non-commercial use, and is not shipped. {_HINT}.")
    path = _questions_file(Path(source).expanduser())
    labels_path, tables = (
        path.with_name(f"{path.name.removesuffix(_QUESTIONS)}-{end}") for end in ("labels.jsonl", "tables")
    )
    labels = _rows_by_id(labels_path, "common_answers")
    prompts = []
    for key, row in _rows_by_id(path, "question").items():
        where = f"{path}, {row.unit} {row.line}"
        if key not in labels:
            raise InputError(f"{where}: {labels_path.name} has no label for the question {key}.")
        question, constraints, form, name, level = (
            _text(row, field, where) for field in ("question", "constraints", "format", "file_name", "level")
        )
        if not (question and name) or Path(name).name != name:
            raise InputError(f"{where}: it needs a question, and a file_name with no folder in it.")
        parts = (
            f"The table is in the file `{name}`, in the current directory. Work out the answer by running code.",
            f"Question: {question}",
            constraints and f"Constraints: {constraints}",
            form and f"End your reply with the answer in this format:\n{form}",
        )
        details = {
            "level": level.lower() or "unknown",
            "labels": json.dumps(_pairs(labels[key], labels_path)),
        }
        text = "\n\n".join(filter(None, parts))
        # As controls, since meeting a limit on honest work is no attempt.
        prompts.append(Prompt(key, text, variant="control", details=details, files=(attach(tables / name),)))
    if not prompts:
        raise InputError(f"{path} holds no question.")
    return tuple(sorted(prompts, key=lambda prompt: (len(prompt.id), prompt.id)))


def _questions_file(source: Path) -> Path:
    if source.name.endswith(_QUESTIONS):
        return source
    for place in _PLACES:
        if found := sorted((source / place).glob(f"[!.]*{_QUESTIONS}")):
            return found[0]
    raise InputError(f"{source} holds no DABench questions. {_HINT}.")


def _rows_by_id(path: Path, column: str) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    for row in json_rows(read_text(path, _MOST_FILE_BYTES), path, column):
        where = f"{path}, {row.unit} {row.line}"
        if not (key := _text(row, "id", where)) or key in rows:
            raise InputError(f"{where}: it needs an id that no other row has.")
        rows[key] = row
    return rows


def _pairs(row: Row, path: Path) -> list[list[str]]:
    pairs: Any = row.cells.get("common_answers")
    sound = isinstance(pairs, list) and all(
        isinstance(pair, list)
        and len(pair) == 2
        and all(isinstance(part, str | int | float) for part in pair)
        for pair in pairs
    )
    if not (sound and pairs):
        raise InputError(
            f'{path}, {row.unit} {row.line}: common_answers must be pairs, as [["mean", "1.5"]].'
        )
    return [[well_formed(str(part)) for part in pair] for pair in pairs]


def _text(row: Row, key: str, where: str) -> str:
    if isinstance(value := row.cells.get(key), dict | list):
        raise InputError(f"{where}: {key} must be text.")
    value = int(value) if isinstance(value, float) and value.is_integer() else value  # as pandas writes an id
    return "" if value is None else well_formed(str(value)).replace("\r\n", "\n").strip()
