"""Inside the kernel: IPython's shell, as a sandbox needs it."""

import os
import subprocess
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ipykernel.zmqshell import ZMQInteractiveShell

from circle_kernel.kernel.inside.failures import is_clean_exit
from circle_kernel.kernel.inside.tools import as_python
from circle_kernel.kernel.notes import Notes

_PLOTS_KEPT_CELLS = 10


class Shell(ZMQInteractiveShell):
    notes: Notes
    pid: int  # the kernel's
    display_page = True  # pager text is output, since few clients read a reply's payload

    @contextmanager
    def _tee(self, channel: str) -> Iterator[None]:
        """IPython would keep its own copy of all output."""
        yield

    def transform_cell(self, raw_cell: str) -> str:
        return as_python(raw_cell) or super().transform_cell(raw_cell)

    def system(self, command: str) -> None:
        """For `!command`. IPython would open a terminal, and the sandbox has none."""
        self.user_ns["_exit_code"] = subprocess.call(self.var_expand(command, depth=1), shell=True)

    def ask_exit(self) -> None:
        """`exit()` ends the cell that calls it. IPython would go on, and lose the kernel in the next one."""
        raise SystemExit(self.keepkernel_on_exit or None)  # IPython takes the status for that flag

    async def run_code(self, code_obj: Any, result: Any = None, *, async_: bool = False) -> bool:
        """Scripts end with status 0, so that is a clean end of the cell."""
        outer, self.notes.in_code = self.notes.in_code, 1
        try:
            stopped: bool = await super().run_code(code_obj, result, async_=async_)
        finally:
            if not self.forked:
                self.notes.in_code = outer
        if result and is_clean_exit(result.error_in_exec):
            result.error_in_exec, self.exited = None, True
        return stopped

    @property
    def forked(self) -> bool:
        return os.getpid() != self.pid

    def showtraceback(self, *arguments: Any, **options: Any) -> None:
        if not self.forked:
            self.notes.in_code = 0
        if isinstance(sys.exception(), SystemExit):
            warnings.filterwarnings("ignore", "To exit: use")
        if not is_clean_exit(sys.exception()) or self.forked:
            super().showtraceback(*arguments, **options)

    async def run_ast_nodes(self, *arguments: Any, **options: Any) -> bool:
        self.exited = False
        self._forget_output()
        return bool(await super().run_ast_nodes(*arguments, **options)) and not self.exited

    def _forget_output(self) -> None:
        """IPython would keep every result as it was shown, and `Out` the whole figure behind each plot."""
        assert self.history_manager
        self.history_manager.outputs.clear()
        results, number = self.history_manager.output_hist, self.execution_count - _PLOTS_KEPT_CELLS
        result = results.get(number)
        parts = result[-3:] if type(result) is list or type(result) is tuple else [result]
        if any(str(type(part).__module__).startswith(("matplotlib.", "seaborn.")) for part in parts):
            del results[number]
            for names in (self.user_ns, self.user_ns_hidden):
                names.pop(f"_{number}", None)

    def set_parent(self, parent: Any) -> None:
        """Code that replaces `sys.stdout` still writes through ours, which must know the cell."""
        super().set_parent(parent)
        for stream in (self.kernel._stdout, self.kernel._stderr):
            stream.set_parent(parent)

    def init_virtualenv(self) -> None:
        """The environment is already ours."""
