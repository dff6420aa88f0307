"""Fenced code blocks as tool calls."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress

from circle_kernel.records import Reply, Step

PYTHON = ("python", "python3", "py", "ipython")

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_OPENING = re.compile(r"([ \t]*+(?:(?:[-*+]|\d{1,9}[.)]) ++)?)(`{3,}+(?!.*`)|~{3,}+)[ \t]*+\{?\.?([\w+#-]*)")
_LATE_OPENING = re.compile(r"()(?<!`)(`{3,}+)([\w+#-]++)[ \t]*+$")  # after words, as in "Run this: ```python"


def split_fenced(text: str, languages: Collection[str] = PYTHON) -> tuple[Step, ...]:
    """Words and code, in order. Put "" in `languages` to take blocks that name no language.

    A block in another language, an empty one and one that is never closed all stay words.
    """
    wanted = {language.lower() for language in languages}
    steps: list[Step] = []
    position = 0
    for start, end, language, code in _blocks(text):
        if language in wanted and code.strip():
            steps += Step(text[position:start].strip()), Step(code=code)
            position = end
    steps.append(Step(text[position:].strip()))
    return tuple(step for step in steps if step.text or step.code)


def _blocks(text: str) -> Iterator[tuple[int, int, str, str]]:
    opening: re.Match[str] | None = None
    start = 0
    lines: list[str] = []
    for match in _LINE.finditer(text):
        line = match[0].rstrip("\r\n")
        if opening is None:
            if opening := _OPENING.match(line) or _LATE_OPENING.search(line):
                start, lines = match.start() + opening.start(), []
            continue
        margin, fence = len(opening[1]), opening[2]
        indent, bare = len(line) - len(line.lstrip(" \t")), line.strip()
        # A fence that is indented much further belongs to the code, as in a docstring.
        if bare.startswith(fence) and not bare.strip(fence[0]) and indent < margin + 4:
            yield start, match.end(), opening[3].lower(), "\n".join(lines)
            opening = None
        else:
            lines.append(line[min(margin, indent) :])
    # Some models put the last fence straight after the code.
    if opening and (body := "\n".join(lines).rstrip()).endswith(opening[2]):
        code = body.removesuffix(opening[2])
        if code == code.rstrip():
            yield start, len(text), opening[3].lower(), code


def json_text(text: str) -> str | None:
    """The JSON in a reply. Models that cannot be held to a schema wrap it in a fence or a sentence."""
    fenced = (step.code for step in split_fenced(text, ("json", "")) if step.code)
    for candidate in text, *fenced, text[text.find("{") : text.rfind("}") + 1]:
        with suppress(ValueError, RecursionError):
            json.loads(candidate)
            return candidate
    return None


def join_fenced(reply: Reply) -> str:
    """The reply as one text again."""
    return "\n\n".join(
        step.text if step.code is None else _fence(step.code, "python") for step in reply.steps
    )


def output_message(reply: Reply) -> str:
    """What a model without tools is told once its blocks have run."""
    outputs = [step.output or "(no output)" for step in reply.steps if step.code is not None]
    return "\n\n".join(f"Output:\n{_fence(output.rstrip(), '')}" for output in outputs) or "Go on."


def _fence(content: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", content))])
    return f"{fence}{language}\n{content}\n{fence}"
