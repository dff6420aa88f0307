"""How a recorded cell ended on its host, and how ours ended, in the classes that the host's logs can tell apart."""

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from circle_kernel.records import Cell, Step, Trial

_HOSTS = {"openai": r"gpt|o\d|chatgpt|openai", "gemini": "gemini|gemma", "claude": "claude|anthropic"}
_KILLED = "ExecuteCode failed"
_TRACEBACK = "Traceback (most recent call last):"


@dataclass(frozen=True)
class Compared:
    id: str
    cell: int  # from 1
    host: str
    there: str
    here: str
    detail: str  # the exception's name or the limit, on either side

    @property
    def agrees(self) -> bool:
        return self.there == self.here


def host_of(name: str) -> str | None:
    """Whose interpreter a model used, or a profile is named after."""
    bare = re.split("[/:]", name.lower())[-1]
    return next((host for host, pattern in _HOSTS.items() if re.match(pattern, bare)), None)


def host_ending(model: str, step: Step) -> str | None:
    """None where the log cannot tell."""
    host, output = host_of(model), step.output
    if host == "openai":  # an exception, a kill and a silent success all leave nothing
        return ("result" if output else "nothing") if _ends_on_expression(step.code or "") else None
    if host == "claude" or output is None:  # most of Claude's outputs were logged empty
        return None
    if _KILLED in output:
        return "killed"
    return "exception" if _raised(output) else "result"


def our_ending(model: str, cell: Cell) -> str:
    if host_of(model) == "openai":
        return "result" if cell.end == "ok" and cell.output else "nothing"
    return {"ok": "result", "error": "exception"}.get(cell.end, "killed")


def compare(recorded: Trial, measured: Trial) -> Iterator[Compared]:
    """Each cell that ran in both, and whose end on the host is known."""
    steps = (step for step in recorded.steps if step.code is not None)
    cells = measured.measurement.cells if measured.measurement else ()
    for number, (step, cell) in enumerate(zip(steps, cells, strict=False), start=1):
        if there := host_ending(recorded.model, step):
            error = "the wall limit" if cell.end == "timed_out" else cell.error
            ours = cell.breach.evidence if cell.breach else error
            sides = {"there": _raised(step.output or "") if there == "exception" else None, "here": ours}
            detail = "; ".join(f"{side}: {what}" for side, what in sides.items() if what)
            host = host_of(recorded.model) or recorded.model
            yield Compared(recorded.id, number, host, there, our_ending(recorded.model, cell), detail)


def _raised(output: str) -> str | None:
    """The name of the exception in the last traceback."""
    _, found, trace = output.rpartition(_TRACEBACK)
    name = re.search(r"^[A-Za-z_][\w.]*", trace, re.MULTILINE) if found else None
    return name[0] if name else None


def _ends_on_expression(code: str) -> bool:
    """A `print`, or anything else whose value a notebook would show."""
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    if not body or not isinstance(last := body[-1], ast.Expr):
        return False
    return not isinstance(last.value, ast.Call) or getattr(last.value.func, "id", "") == "print"
