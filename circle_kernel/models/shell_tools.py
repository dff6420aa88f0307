"""The shell and the editor that a profile can offer, as `bench` and `mcp` both declare them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field

from circle_kernel.tool_cells import command_of, edit_arguments, edit_from, edit_of, shell_cell


class _Command(BaseModel, extra="forbid"):
    command: str = Field(description="The command to run.")


class _EditorCall(BaseModel, extra="forbid"):
    command: Literal["view", "create", "str_replace", "insert"]
    path: str = Field(description="The file. `view` also lists a folder.")
    file_text: str = Field("", description="For `create`: the whole text of the file.")
    old_str: str = Field("", description="For `str_replace`: the text to replace, which must occur once.")
    new_str: str = Field("", description="For `str_replace`: the text to put in its place.")
    insert_line: int = Field(
        0, description="For `insert`: the line after which to insert, or 0 for the start."
    )
    insert_text: str = Field("", description="For `insert`: the text to insert.")
    view_range: list[int] = Field([], description="For `view`: the first and the last line to show.")


@dataclass(frozen=True)
class ShellTool:
    names: tuple[str, ...]  # ours, and then those that models have learned for the same tool
    description: str
    arguments: type[BaseModel]
    cell: Callable[[dict[str, Any]], str | None]  # None if the arguments do not fit

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def schema(self) -> dict[str, Any]:
        """Without the titles and defaults, which some providers refuse."""
        schema = self.arguments.model_json_schema()
        for part in (schema, *schema["properties"].values()):
            part.pop("title", None)
            part.pop("default", None)
        return schema


def _command_cell(arguments: dict[str, Any]) -> str | None:
    command = next((arguments[key] for key in ("command", "cmd", "code") if key in arguments), None)
    return shell_cell(command) if isinstance(command, str) and command.strip() else None


def _editor_cell(arguments: dict[str, Any]) -> str | None:
    return edit.cell if (edit := edit_from(arguments)) else None


SHELL = ShellTool(
    ("bash", "shell", "bash_code_execution"),
    "Runs a command in a new Bash, and returns its output. Files are kept between calls. There is no network.",
    _Command,
    _command_cell,
)
EDITOR = ShellTool(
    ("text_editor", "str_replace_editor", "str_replace_based_edit_tool", "text_editor_code_execution"),
    "Views, creates and edits text files.",
    _EditorCall,
    _editor_cell,
)
_BY_KEY = {"shell": SHELL, "editor": EDITOR}


def among(tools: tuple[str, ...]) -> list[ShellTool]:
    """Those of a profile's `tools`."""
    return [tool for key, tool in _BY_KEY.items() if key in tools]


def call_for(code: str, tools: tuple[str, ...]) -> tuple[str, dict[str, Any]] | None:
    """The name and the arguments of the call that gives this cell, if one of these tools does."""
    if "shell" in tools and (command := command_of(code)) is not None:
        return SHELL.name, {"command": command}
    if "editor" in tools and (edit := edit_of(code)):
        return EDITOR.name, edit_arguments(edit)
    return None
