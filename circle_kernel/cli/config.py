"""`bench --config`: a TOML file whose keys are the command's own flags."""

import json
import os
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from circle_kernel.errors import InputError

_MODELS = "models of the configuration"
_PER_MODEL = (
    *("base-url", "api-key-env", "header", "extra-body", "temperature", "top-p", "reasoning-effort"),
    *("max-tokens", "price", "agent", "max-turns"),
)
_PATHS = ("baseline", "out", "prompts", "system-prompt-file")
# A table stands for these flags' pairs.
_PAIRS = {"header": ": ", "max": "=", "set": "=", "suite-option": "="}
_SYSTEM = ("system_prompts", "system_prompt_files")


def read_config(context: click.Context, _option: click.Parameter, path: Path | None) -> None:
    """Makes the file's values the defaults, so that click checks them and the command line overrides them."""
    if path is None:
        return
    from circle_kernel.profiles import read_toml

    table = read_toml(path, 'model = ["gpt-4.1", "gemini-2.5"]')
    flags = _flags(context)
    table = _named(table, path, [*flags])
    entries = table.get("model")
    entries = [] if entries is None else entries if isinstance(entries, list) else [entries]
    own = [_model(context, entry, path) for entry in entries]
    context.meta[_MODELS] = own
    values = {str(flags[key].name): _value(context, key, table[key], path) for key in table if key != "model"}
    context.default_map = values | ({"models": [name for name, _ in own]} if own else {})


def models(context: click.Context) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each model, with the settings of its own table that the command line leaves standing."""
    tables = context.meta.get(_MODELS, [])
    if _typed(context, "models"):
        tables = [(model, dict(tables).get(model, {})) for model in context.params["models"]]
    for model, table in tables:
        yield model, {name: value for name, value in table.items() if not _typed(context, name)}


def system_prompts(context: click.Context) -> list[Any]:
    """The texts and the files. Either flag replaces both in the file, or it could not undo the file's choice."""
    standing = [name for name in _SYSTEM if _typed(context, name)] or _SYSTEM
    return [context.params[name] if name in standing else () for name in _SYSTEM]


def _typed(context: click.Context, name: str) -> bool:
    return context.get_parameter_source(name) is ParameterSource.COMMANDLINE


def _flags(context: click.Context) -> dict[str, click.Parameter]:
    return {
        option.opts[0].removeprefix("--"): option for option in context.command.params if option.expose_value
    }


def _named(table: Mapping[str, Any], path: Path, known: list[str], where: str = "") -> dict[str, Any]:
    """Under the flags' names, whether the file has underscores or plurals."""
    named: dict[str, Any] = {}
    for key, value in table.items():
        plain = key.strip().lower().replace("_", "-")
        spellings = (plain, plain.removesuffix("s"), plain.replace("ies", "y"))
        if not (flag := next((each for each in spellings if each in known), None)):
            close = get_close_matches(plain, known, 1)
            advice = f"Did you mean {close[0]}?" if close else "The keys are the flags of `bench`."
            advice = f"It takes {', '.join(known)}. Other keys go above the first table." if where else advice
            raise InputError(f"{path}: {key[:60]!r} is not a setting{where}. {advice}")
        if flag in named:
            raise InputError(f"{path} sets {flag} twice.")
        named[flag] = value
    return named


def _model(context: click.Context, entry: Any, path: Path) -> tuple[str, dict[str, Any]]:
    table = entry if isinstance(entry, dict) else {"name": entry}
    table = _named(table, path, ["name", "title", *_PER_MODEL], " of one model")
    name, title = table.pop("name", None), table.pop("title", None)
    if not isinstance(name, str) or not isinstance(title, str | None):
        raise InputError(
            f'{path}: each model must be a name, or a table with name = "…" and a title in quotes.'
        )
    fields: dict[str, Any] = {"title": title}
    for key, given in table.items():
        option = _flags(context)[key]
        fields[str(option.name)] = _checked(context, key, _value(context, key, given, path), path)
    return name, fields


def _value(context: click.Context, key: str, value: Any, path: Path) -> Any:
    """The value as it would be typed."""
    option = _flags(context)[key]
    if key == "extra-body" and isinstance(value, dict):
        value = json.dumps(value, default=str)
    elif key == "price" and isinstance(value, list):
        value = ",".join(map(str, value))
    elif key in _PAIRS and isinstance(value, dict):
        if any(isinstance(item, dict | list) for item in value.values()):
            raise InputError(f"{path}: each entry of {key} takes one plain value.")
        value = [f"{name}{_PAIRS[key]}{_word(item)}" for name, item in value.items()]
    items = value if isinstance(value, list) and option.multiple else [value]
    is_flag = getattr(option, "is_flag", False)
    if any(isinstance(item, dict | list) or isinstance(item, bool) != is_flag for item in items):
        wanted = "true or false" if is_flag else "text or a number" + ", or a list of them" * option.multiple
        raise InputError(f"{path}: {key} takes {wanted}.")
    words = [_beside(key, _word(item), path) for item in items]
    typed = words if option.multiple else value if is_flag else words[0]
    _checked(context, key, typed, path)
    return typed


def _checked(context: click.Context, key: str, typed: Any, path: Path) -> Any:
    option = _flags(context)[key]
    try:
        value = option.type_cast_value(context, typed)
        return option.callback(context, option, value) if option.callback else value
    except click.BadParameter as error:
        raise InputError(f"{path}: for {key}, {error.message}") from error


def _word(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _beside(key: str, word: str, path: Path) -> str:
    """A path is read from the file's own folder."""
    if "\0" in word:
        raise InputError(f"{path}: {key} holds a NUL character.")
    is_path = key in _PATHS or (key == "profile" and word.lower().endswith(".toml"))
    is_path = is_path or (key == "agent" and ".py:" in word)
    return str(path.parent / os.path.expanduser(word)) if is_path and "://" not in word else word
