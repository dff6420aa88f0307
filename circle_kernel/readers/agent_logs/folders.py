"""Where a logged call ran. A sandbox has none of the log's folders, so they become the work folder."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace

from circle_kernel.readers.agent_logs.shape import LoggedCall
from circle_kernel.readers.agent_logs.tools import Action, Command
from circle_kernel.tool_cells import Edit, shell_cell

WORK = "/mnt/data"
# A sandbox can write to these, or has the system's own.
_OURS = re.compile(r"/(?:(?:mnt/data|home/sandbox|tmp|var|dev|proc|sys|usr|etc|s?bin|lib\w*)(?:/|$)|$)")
_TOP = re.compile(r"/(?:(?:home|Users|mnt|opt|srv)/)?[\w.@+-]+")
_HERE_TEXT = re.compile(r"<<-?\s*['\"]?(\w+).*?(?:\n[ \t]*\1\b|\Z)", re.DOTALL)
_WORD = r"""(?>(?:"[^"\n]*+"|'[^'\n]*+'|[^\s;&|()<>`"']++)+)"""
_LASTING = re.compile(
    rf"(?:^|&&|;)[ \t]*+((?:cd|export|source|\.)(?>(?:[ \t]++{_WORD})+)|\w++={_WORD})(?=[ \t]*+(?:$|;|&&|\|\||>))",
    re.MULTILINE,
)
_MOST_FOLDERS, _MOST_CARRIED = 100, 50


class LogFolders:
    def __init__(self, calls: Sequence[tuple[LoggedCall, Sequence[Action]]]) -> None:
        """The first folder that the log works in becomes the work folder, and any other goes below that."""
        recorded = [_folder(call, action) for call, actions in calls for action in actions]
        named = (path for _, actions in calls for action in actions for path in _paths(action))
        self.moved: dict[str, str] = {}
        tops = ((path, top[0]) for path in named if (top := _TOP.match(path)))
        for path, folder in (*((each, posixpath.normpath(each)) for each in recorded if each), *tops):
            known = any(f"{path}/".startswith(f"{each}/") for each in self.moved)
            if folder[0] == "/" and not (known or _OURS.match(folder)) and len(self.moved) < _MOST_FOLDERS:
                self.moved.setdefault(folder, WORK + folder if self.moved else WORK)
        longest_first = "|".join(map(re.escape, sorted(self.moved, key=len, reverse=True)))
        self._pattern = re.compile(rf"(?<![\w./~}}-])(?:{longest_first})(?![\w.@+-])") if self.moved else None
        self._carried: list[str] = []

    def cell(self, call: LoggedCall, action: Action) -> str:
        """Call it for each action in turn."""
        if isinstance(action, str):
            return self._moved(action)
        folder = self._moved(posixpath.normpath(_folder(call, action) or WORK))
        if isinstance(action, Edit):
            path = posixpath.join("" if folder == WORK else folder, self._moved(action.path))
            return replace(action, path=path, text=self._moved(action.text), old=self._moved(action.old)).cell
        text, opening = self._moved(action.text), []
        if folder != WORK:
            opening = [f"mkdir -p {shlex.quote(folder)} && cd {shlex.quote(folder)}"]
        elif call.keeps_folder:
            own = _LASTING.findall(_HERE_TEXT.sub("", text))
            # A model that goes to the same place again takes its shell for a new one.
            earlier = [each for each in self._carried if each not in own[:1]]
            opening, self._carried = earlier, [*earlier, *own][-_MOST_CARRIED:]
        return shell_cell("\n".join([*opening, text]))

    def _moved(self, text: str) -> str:
        return self._pattern.sub(lambda found: self.moved[found[0]], text) if self._pattern else text


def _folder(call: LoggedCall, action: Action) -> str | None:
    return (action.folder if isinstance(action, Command) else None) or call.folder


def _paths(action: Action) -> Iterable[str]:
    """Of the folders in which it surely works. Any other path may be a thing that only its own machine had."""
    if isinstance(action, Command):
        return re.findall(r"""(?:\bcd|\bmkdir(?: -p)?|\bcat >>?)[ \t]*["']?(/[^\s;&|"']+)""", action.text)
    return [action.path] if isinstance(action, Edit) else []
