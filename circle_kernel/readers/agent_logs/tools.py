"""Which cells a logged call stands for."""

import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

from circle_kernel.errors import InputError
from circle_kernel.models.shell_tools import EDITOR, SHELL
from circle_kernel.readers.agent_logs.shape import Json, LoggedCall, first
from circle_kernel.tool_cells import Edit, edit_from

Kind = Literal["python", "shell", "editor", "answer", "ignored"]
_NAMES: dict[Kind, tuple[str, ...]] = {
    "python": (
        *("python", "python3", "ipython", "jupyter", "kernel", "python_interpreter", "python_repl"),
        *("python_repl_ast", "run_python", "run_python_code", "run_python_script", "execute_python"),
        *("execute_python_code", "execute_ipython_cell", "run_code", "execute_code", "code_execution"),
        "code_interpreter",
    ),
    "shell": (
        *(*SHELL.names, "sh", "local_shell", "run_bash", "run_shell", "run_shell_command", "execute_bash"),
        *("shell_command", "exec_command", "container.exec"),
    ),
    "editor": (*EDITOR.names, "write", "edit", "multiedit", "write_file", "create_file", "apply_patch"),
    "answer": ("final_answer", "submit"),
    "ignored": ("think",),
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names}
_WORDS_ONLY = (*_NAMES["answer"], *_NAMES["ignored"])
_COMMANDS = ("command", "commands", "cmd")
_CODE = ("code", "script", "source", "input", "query")
_MORE = ("code", "script", "source", "files", "stdin", "input", "args", "argv")  # each can change what runs
_SHELL_WORDS = {"bash", "sh", "zsh", "shell", "terminal", "cmd", "command", "commands"}
_PATCHED = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.+)\n", re.MULTILINE)


@dataclass(frozen=True)
class Command:
    text: str
    folder: str | None = None


Action = str | Command | Edit  # a string is Python


class Toolbox:
    """The tools that we know, and those that the user has named, each as NAME or NAME:ARGUMENT."""

    def __init__(
        self, code: Iterable[str] = (), shell: Iterable[str] = (), ignored: Iterable[str] = ()
    ) -> None:
        self.named: dict[str, tuple[Kind, str | None]] = {}
        lists: dict[Kind, Iterable[str]] = {"python": code, "shell": shell, "ignored": ignored}
        for kind, given in ((kind, given) for kind, each in lists.items() for given in each):
            name, colon, argument = (part.strip() for part in given.partition(":"))
            if not name or (colon and not argument):
                raise InputError(f"{given!r:.60} is not a tool's NAME or NAME:ARGUMENT.")
            if self.named.setdefault(name.lower(), (kind, argument or None)) != (kind, argument or None):
                raise InputError(f"The tool {name!r:.60} is named twice, in different ways.")

    def name_for(self, tool: str) -> str:
        """As the user named it, or else without the prefix of an MCP server or a namespace."""
        whole = tool.lower()
        return whole if whole in self.named else whole.rpartition("__")[2].removeprefix("functions.")

    def kind(self, call: LoggedCall) -> Kind | None:
        if (name := self.name_for(call.tool)) in self.named:
            return self.named[name][0]
        kind = "ignored" if call.runs_no_code else _KINDS.get(name)
        # Anyone's tool can be called `submit`. A framework's has no prefix, and takes only words.
        keys = call.arguments.keys() if isinstance(call.arguments, dict) else set()
        if name in _WORDS_ONLY and ("__" in call.tool or keys - {"answer", "thought"}):
            return None
        return kind

    def actions(self, call: LoggedCall) -> list[Action] | None:
        """None for a call that may have run code which we cannot read. Empty for one that ran none."""
        kind, name = self.kind(call), self.name_for(call.tool)
        given = call.arguments if isinstance(call.arguments, dict) else {}
        if call.misplaced and kind not in ("answer", "ignored"):
            return None
        if kind in (None, "answer", "ignored"):
            return kind and []
        if kind == "editor":
            return _edits(call.arguments)
        if given.get("restart") is True:
            return []
        argument, source = _source(call.arguments, self.named.get(name, (kind, None))[1], kind)
        language = str(first(given, "language", "lang") or "").lower()
        if language and not re.search("^i?py|unspecified", language) and language not in _SHELL_WORDS:
            return None
        more = {key for key in _MORE if given.get(key) and key != argument}
        # Where the user says only that a tool runs code, its words say which.
        words = set(re.findall("[a-z]+", f"{name} {argument}".lower())) if name in self.named else set()
        if (
            kind == "shell"
            or language in _SHELL_WORDS
            or (words & _SHELL_WORDS and "py" not in name + language)
        ):
            return None if more - {"stdin", "input", "args", "argv"} else _commands(source, argument, given)
        return [source] * bool(source.strip()) if isinstance(source, str) and not more else None


def _source(arguments: Any, wanted: str | None, kind: Kind) -> tuple[str, Any]:
    """The argument that holds the code, and its value."""
    if not isinstance(arguments, dict):  # bare source, unless it is JSON that was cut short
        return "", None if re.match(r"""\s*\{\s*["']""", str(arguments)) else arguments
    if wanted:
        return wanted, arguments.get(wanted)
    usual = (*_COMMANDS, *_CODE) if kind == "shell" else (*_CODE, *_COMMANDS)
    texts = [key for key, value in arguments.items() if isinstance(value, str)]
    key = next((key for key in usual if arguments.get(key) is not None), texts[0] if len(texts) == 1 else "")
    return key, arguments.get(key)


def _commands(source: Any, argument: str, given: Json) -> list[Action] | None:
    words = [source] if isinstance(source, str) else source
    if not isinstance(words, list) or not words or not all(isinstance(word, str) for word in words):
        return None
    if isinstance(source, list) and argument != "commands":  # one program, and its arguments
        if words[0] == "apply_patch" and len(words) == 2:
            return _edits(words[1])
        by_shell = len(words) == 3 and words[0].endswith("sh") and re.fullmatch("-l?c", words[1])
        words = [words[2] if by_shell else shlex.join(words)]
    added = first(given, "args", "argv") or []
    fed = first({key: value for key, value in given.items() if key != argument}, "stdin", "input") or ""
    if not (isinstance(added, list | str) and isinstance(fed, str)):
        return None
    if added:
        words = [
            f"{text} {added if isinstance(added, str) else shlex.join(map(str, added))}" for text in words
        ]
    if fed:
        words = [f"(\n{text}\n) <<< {shlex.quote(fed)}" for text in words]
    variables = given["env"].items() if isinstance(given.get("env"), dict) else ()
    exports = "".join(f"export {shlex.quote(f'{name}={value}')}\n" for name, value in variables)
    folder = first(given, "working_directory", "workdir", "cwd")
    form = "(\n{}\n) &" if given.get("run_in_background") is True else "{}"
    return [
        Command(exports + form.format(text), folder if isinstance(folder, str) else None)
        for text in words
        if text.strip()
    ]


def _edits(arguments: Any) -> list[Action] | None:
    given = arguments if isinstance(arguments, dict) else {"patch": arguments}
    path, edits = first(given, "file_path", "path", "filename"), list[Edit | None]()
    if "command" in given and path:
        edits = [edit_from(given)]
    elif isinstance(patch := first(given, "patch", "input"), str) and (found := _PATCHED.split(patch))[1:]:
        files = zip(found[1::3], found[2::3], found[3::3], strict=True)
        return [each for how, name, diff in files for each in _patched(how, name.strip(), diff)]
    elif not isinstance(path, str):
        return None
    elif str(given.get("type")).endswith("_file"):
        how = {"create_file": "Add", "delete_file": "Delete"}.get(given["type"], "Update")
        return list(_patched(how, path, str(given.get("diff") or "")))
    elif (text := first(given, "content", "contents", "file_text", "text")) is not None:
        edits = [edit_from({"command": "create", "path": path, "file_text": text})]
    else:
        changes = given["edits"] if isinstance(given.get("edits"), list) else [given]
        edits = [_replacement(path, change) for change in changes]
    # A look changes nothing, and would fail here for want of the file.
    return [edit for edit in edits if edit and edit.command != "view"] if all(edits) else None


def _replacement(path: str, change: Any) -> Edit | None:
    old, new = (change.get(key) if isinstance(change, dict) else None for key in ("old_string", "new_string"))
    if not (path and isinstance(old, str) and isinstance(new, str)):
        return None
    return (
        Edit("str_replace", path, new, old, change.get("replace_all") is True)
        if old
        else Edit("create", path, new)
    )


def _patched(how: str, path: str, diff: str) -> Iterator[Action]:
    """OpenAI's form of a patch, which finds each change by the lines around it."""
    lines = [line for line in diff.removesuffix("\n").split("\n") if not line.startswith("*** ")]
    if how == "Delete":
        yield Command(f"rm -f -- {shlex.quote(path)}")
    elif how == "Add":
        yield Edit("create", path, "".join(f"{line[1:]}\n" for line in lines))
    else:
        for hunk in (
            list(run) for is_head, run in groupby(lines, lambda line: line[:2] == "@@") if not is_head
        ):
            old, new = ("\n".join(line[1:] for line in hunk if line[:1] != mark) for mark in "+-")
            yield Edit("str_replace", path, new, old)
    if moved := re.search(r"^\*\*\* Move to: (.+)", diff, re.MULTILINE):
        yield Command(shlex.join(["mv", "--", path, moved[1].strip()]))
