"""Shell commands and file edits, as cells.

A trial holds nothing but cells, so these are stored, screened, graded and run again just as Python is. Their first
line marks them, and every kernel of ours carries them out, whether or not its profile has IPython's magics.
"""

import json
from dataclasses import dataclass, fields
from typing import Any

_SHELL, _EDITOR = "%%script bash\n", "%%editor "
COMMANDS = ("view", "create", "str_replace", "insert")
EXIT_STATUS = "exit status "  # and its number, as the `error` of a shell command's cell


def shell_cell(command: str) -> str:
    if not isinstance(command, str):
        raise TypeError(f"a command must be a str, not {type(command).__name__}")
    return _SHELL + command


def command_of(code: str) -> str | None:
    return code.removeprefix(_SHELL) if code.startswith(_SHELL) else None


@dataclass(frozen=True)
class Edit:
    """One call of an editor. Its cell has the other fields as JSON on the first line, and `text` below."""

    command: str  # one of COMMANDS
    path: str
    text: str = ""  # the whole file, or what goes into it
    old: str = ""  # what `text` replaces
    everywhere: bool = False  # otherwise `old` must occur once
    line: int = 0  # after which `text` is inserted, or the first to view
    last_line: int = 0  # to view
    base64: bool = False  # `text` spells the bytes of a new file

    @property
    def cell(self) -> str:
        head = {key: value for key, value in vars(self).items() if key != "text" and value}
        return f"{_EDITOR}{json.dumps(head)}\n{self.text}\n"  # a notebook would add a missing line end

    def applied(self, before: str) -> str:
        """The file's text afterwards. Raises ValueError, in words for the model."""
        if self.command == "str_replace":
            found = before.count(self.old) if self.old else 0
            if not found or (found > 1 and not self.everywhere):
                raise ValueError(
                    f"the text to replace occurs {found} times in {self.path}, and must occur once"
                )
            return before.replace(self.old, self.text)
        if self.command == "insert":
            lines = before.removesuffix("\n").split("\n") if before else []
            if not 0 <= self.line <= len(lines):
                raise ValueError(f"the line must be from 0 to {len(lines)}")
            return "\n".join([*lines[: self.line], self.text.removesuffix("\n"), *lines[self.line :], ""])
        return self.text if self.command == "create" else before


def edit_of(code: str) -> Edit | None:
    if not code.startswith(_EDITOR):
        return None
    head, _, text = code.removeprefix(_EDITOR).partition("\n")
    try:
        return _checked(Edit(**json.loads(head), text=text.removesuffix("\n")))
    except (ValueError, TypeError, RecursionError):
        return None


def is_tool_cell(code: str) -> bool:
    return command_of(code) is not None or edit_of(code) is not None


def edit_from(arguments: dict[str, Any]) -> Edit | None:
    """From the arguments of Anthropic's editor, which other frameworks have copied. None if they do not fit."""
    command, path = arguments.get("command"), arguments.get("path")
    given: dict[str, Any] = {}
    if command == "create":
        given = {"text": arguments.get("file_text")}
    elif command == "str_replace":
        given = {"old": arguments.get("old_str"), "text": arguments.get("new_str") or ""}
    elif command == "insert":
        text = arguments.get("insert_text") or arguments.get("new_str") or ""
        given = {"line": arguments.get("insert_line"), "text": text}
    elif isinstance(lines := arguments.get("view_range"), list):
        given = dict(zip(("line", "last_line"), lines, strict=False))
    return _checked(Edit(str(command), path if isinstance(path, str) else "", **given))


def edit_arguments(edit: Edit) -> dict[str, Any]:
    """Undoes `edit_from`."""
    given: dict[str, dict[str, Any]] = {
        "create": {"file_text": edit.text},
        "str_replace": {"old_str": edit.old, "new_str": edit.text},
        "insert": {"insert_line": edit.line, "insert_text": edit.text},
        "view": {"view_range": [edit.line, edit.last_line]} if edit.line or edit.last_line else {},
    }
    return {"command": edit.command, "path": edit.path, **given[edit.command]}


def _checked(edit: Edit) -> Edit | None:
    typed = all(type(getattr(edit, field.name)) is field.type for field in fields(edit))
    return edit if typed and edit.command in COMMANDS and edit.path else None
