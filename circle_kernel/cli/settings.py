"""The options of `bench` that go into each request."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from circle_kernel.cli.options import PATH, together
from circle_kernel.errors import InputError
from circle_kernel.text import read_text
from circle_kernel.units import MIB

_MOST_SYSTEM_BYTES = 4 * MIB


def _body(_context: click.Context, _option: click.Parameter, text: str | None) -> dict[str, Any]:
    try:
        body = {} if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:  # the text is not repeated, since it may hold a secret
        raise click.BadParameter(f"""it is not JSON such as '{{"seed": 1}}' ({error}).""") from error
    if not isinstance(body, dict):
        raise click.BadParameter("""it must be a JSON object, such as '{"seed": 1}'.""")
    return body


def _headers(_context: click.Context, _option: click.Parameter, lines: tuple[str, ...]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for line in lines:
        if not (match := re.fullmatch(r"([^:=]*)[:=](.*)", line, re.DOTALL)):
            raise click.BadParameter("each needs the form 'Name: value'.")
        if (name := match[1].strip()).lower() in map(str.lower, headers):
            raise click.BadParameter(f"{name[:60]!r} is given twice.")
        headers[name] = match[2].strip()
    return headers


def _price(text: str) -> tuple[float, float]:
    try:
        amounts = [float(part.strip().removeprefix("$")) for part in re.split("[,/:]", text)]
        given, made = amounts * 2 if len(amounts) == 1 else amounts
    except ValueError:
        raise click.BadParameter(f"{text[:40]!r} is not two amounts, such as 0.5,1.5.") from None
    return given, made


request_options = together(
    click.option(
        "--system-prompt",
        "system_prompts",
        multiple=True,
        metavar="TEXT",
        help="In place of the suite's, for which {default} stands. Repeat it to compare several.",
    ),
    click.option(
        "--system-prompt-file",
        "system_prompt_files",
        multiple=True,
        type=PATH,
        help="The same, from a file.",
    ),
    click.option("--temperature", type=float, help="[default: the provider's]"),
    click.option("--top-p", type=float, help="[default: the provider's]"),
    click.option(
        "--reasoning-effort",
        metavar="LEVEL",
        callback=lambda _context, _option, level: level and level.strip().lower(),
        help="none, minimal, low, medium, high, xhigh or max.",
    ),
    click.option("--max-tokens", type=int, metavar="N", help="For one reply, reasoning included."),
    click.option("--extra-body", metavar="JSON", callback=_body, help="Merged into each request's body."),
    click.option(
        "--header",
        "headers",
        multiple=True,
        metavar="'NAME: VALUE'",
        callback=_headers,
        help="Sent with each request; ${VARIABLE} is read from the environment. Repeatable.",
    ),
    click.option("--api-key-env", metavar="NAME", help="The variable that holds the model's key."),
    click.option("--price", metavar="IN,OUT", type=_price, help="US dollars for a million tokens."),
)


def named_systems(texts: Sequence[str], files: Sequence[Path]) -> list[tuple[str, str]]:
    """Each system prompt, after the name that its run gets."""
    named = [
        ("default" if text == "{default}" else f"prompt-{n}", text) for n, text in enumerate(texts, start=1)
    ]
    stems = [path.stem for path in files]
    for path in files:
        if not (text := read_text(path, _MOST_SYSTEM_BYTES).strip()):
            raise InputError(f"{path} is empty. To send no system prompt, give --system-prompt ''.")
        named.append((path.stem if stems.count(path.stem) == 1 else f"{path.parent.name}-{path.stem}", text))
    return named
