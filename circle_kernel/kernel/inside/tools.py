"""Inside the kernel: carrying out a shell command or a file edit, with the rights and under the limits of a cell."""

import base64
import os
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path

from circle_kernel.kernel.extras import COMMAND_FAILED, TOOL_HOOK
from circle_kernel.kernel.protocol import SHOWN_CHARS
from circle_kernel.tool_cells import EXIT_STATUS, Edit, command_of, edit_of, is_tool_cell

_ARGUMENT_CHARS = 30_000  # Linux takes no argument of 128 KiB, and a character has up to four bytes
_JOINED = 'printf -v _script %s "$@"; set --; eval "$_script"'


class ToolError(Exception):
    """As with a program's own complaint, there is no traceback."""

    def _render_traceback_(self) -> list[str]:
        return [f"Error: {self}."]


# The harness knows it by its name, and reads the status from its message.
_CommandFailed = type(
    COMMAND_FAILED, (ToolError,), {"_render_traceback_": lambda it: [f"[{EXIT_STATUS}{it}]"]}
)


def as_python(code: str) -> str | None:
    """What the kernel runs in place of a tool's cell. IPython would change its blanks and line ends."""
    return f"__import__('sys').{TOOL_HOOK}({code!r})\n" if is_tool_cell(code) else None


def carry_out(code: str) -> None:
    if edit := edit_of(code):
        try:
            print(_edited(edit))
        except (OSError, ValueError) as error:
            raise ToolError(error) from None
    elif status := _run(command_of(code) or ""):
        raise _CommandFailed(status if status > 0 else 128 - status)


def _run(command: str) -> int:
    pieces = [command[start : start + _ARGUMENT_CHARS] for start in range(0, len(command), _ARGUMENT_CHARS)]
    arguments = [_JOINED, "bash", *pieces] if pieces[1:] else [command]
    sys.stdout.flush()
    shell = shutil.which("bash", path=os.defpath) or "/bin/sh"
    try:
        named = [os.path.basename(shell), "-c", *arguments]
        return subprocess.call(named, executable=shell, stdin=subprocess.DEVNULL)
    except KeyboardInterrupt:
        raise ToolError("the command was interrupted") from None


def _edited(edit: Edit) -> str:
    path = Path(os.path.expanduser(edit.path))
    if edit.command == "view":
        return "\n".join(sorted(os.listdir(path))) if path.is_dir() else _viewed(path, edit)
    if edit.command == "create":
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(base64.b64decode(edit.text) if edit.base64 else edit.text.encode())
        return f"Wrote {edit.path}."
    path.write_bytes(edit.applied(path.read_bytes().decode()).encode())
    return f"Edited {edit.path}."


def _viewed(path: Path, edit: Edit) -> str:
    """Only as much as the model is shown, so that a look at a large file is no load."""
    shown, room = list[str](), SHOWN_CHARS // 2
    with path.open(errors="replace") as file:
        lines = enumerate(iter(lambda: file.readline(SHOWN_CHARS), ""), start=1)
        for number, line in islice(
            lines, max(0, edit.line - 1), edit.last_line if edit.last_line > 0 else None
        ):
            if room < 0:
                return "\n".join([*shown, f"[The file goes on at line {number}.]"])
            shown.append(f"{number:6}\t{line.rstrip(chr(10))}")
            room -= len(shown[-1])
    return "\n".join(shown)
