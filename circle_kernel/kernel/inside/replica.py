"""Inside the kernel: behaving as the profile's host does, where that differs from Jupyter on Linux."""

import asyncio
import builtins
import errno
import os
import resource
import sys
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from circle_kernel.kernel.inside.failures import is_clean_exit
from circle_kernel.kernel.inside.tools import ToolError, as_python
from circle_kernel.records import Profile

_FILE_NAME = "<string>"
_SHORTEST_SLEEP_S = 0.02  # a shorter one overshoots by too much, so delays are saved up
_OURS = os.path.dirname(__file__)


def imitate(profile: Profile, shell: Any, work: str) -> None:
    """After our other hooks are in place, and the kernel's ceilings are noted."""
    if "psutil" in profile.absent:
        for name in [name for name in sys.modules if name.partition(".")[0] == "psutil"]:
            del sys.modules[name]
    if profile.shell != "ipython":
        _run_as_plain_python(shell, message_first=profile.shell == "exec")
    if profile.shown_cores:  # the C library may count the cores that we run on instead of those in /sys
        os.cpu_count = lambda: profile.shown_cores
    if profile.shown_disk_bytes:
        _show_disk(profile.shown_disk_bytes - profile.disk_bytes)
    if profile.open_files:
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(profile.open_files, most), most))
    if profile.rename_s or not profile.renames_links:
        _rename_as_host(profile, work)
    for name in profile.helper_modules:
        sys.modules[name] = _helper_module(name, work)


def _run_as_plain_python(shell: Any, message_first: bool) -> None:
    """No magics, no `await`, no echo of the last value, and the standard traceback."""

    def show(*_: object, **__: object) -> None:
        error = sys.exception()
        if isinstance(error, SystemExit):
            warnings.filterwarnings("ignore", "To exit: use")
        if error is None or is_clean_exit(error):
            return
        message = [str(error)] if message_first else []
        own = error._render_traceback_() if isinstance(error, ToolError) else None
        shell._showtraceback(type(error), error, own or [*message, _plain_traceback(error)])

    def cache(*_: object, **__: object) -> str:
        return _FILE_NAME

    async def run_ast_nodes(*arguments: Any, **options: Any) -> Any:
        builtins.input = plain_input  # ipykernel puts its own there before each cell
        with _no_event_loop():
            return await run_in_loop(*arguments, **options)

    run_in_loop, shell.run_ast_nodes, plain_input = shell.run_ast_nodes, run_ast_nodes, input
    shell.transform_cell = lambda source: as_python(source) or source
    shell.ast_node_interactivity, shell.autoawait = "none", False
    shell.compile.cache = cache
    shell.showtraceback = shell.showsyntaxerror = shell.showindentationerror = show
    shell.builtin_trap.auto_builtins.clear()
    for name in ("display", "get_ipython", "In", "Out"):
        vars(builtins).pop(name, None)
        shell.user_ns.pop(name, None)


@contextmanager
def _no_event_loop() -> Iterator[None]:
    """Hides the kernel's loop, which waits for the cell anyway, so that code can run one of its own."""
    events: Any = asyncio.events
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task
    if events._event_loop_policy and events._event_loop_policy._local._loop is loop:
        events._event_loop_policy = None  # else `get_event_loop` would still give it
    asyncio._leave_task(loop, task)
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        asyncio._set_running_loop(loop)
        asyncio._enter_task(loop, task)


def _plain_traceback(error: BaseException) -> str:
    shown = traceback.TracebackException.from_exception(error)
    frames = list(shown.stack)
    first = next((n for n, frame in enumerate(frames) if frame.filename == _FILE_NAME), len(frames))
    part: traceback.TracebackException | None = shown
    shown.stack[:] = frames[first:]
    while part:
        part.stack[:] = [frame for frame in part.stack if not frame.filename.startswith(_OURS)]
        part = part.__cause__ or part.__context__
    heading = "" if shown.stack else "Traceback (most recent call last):\n"
    return heading + "".join(shown.format()).rstrip("\n")


def _show_disk(more_bytes: int) -> None:
    """The size and the free space grow alike, so what is used stays true, and our own hooks can rely on it."""
    real = os.statvfs

    @wraps(real)
    def statvfs(path: Any) -> os.statvfs_result:
        found = real(path)
        more = more_bytes // found.f_frsize
        blocks = (max(0, count + more) for count in found[2:5])
        return os.statvfs_result((*found[:2], *blocks, *found[5:], found.f_fsid))

    if more_bytes > 0:
        os.statvfs = statvfs


def _rename_as_host(profile: Profile, work: str) -> None:
    """In the work folder a rename takes the host's time, and a link may be refused."""
    owed_s = 0.0

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        nonlocal owed_s
        if event != "os.rename":
            return
        source, target, source_folder, _ = arguments
        refused = not profile.renames_links and source_folder == -1 and os.path.islink(source)
        resolve = os.path.realpath if refused else os.path.abspath  # realpath would add to every delay
        if not f"{resolve(os.path.dirname(os.fsdecode(source)))}/".startswith(f"{work}/"):
            return
        if refused:
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV), source, None, target)
        owed_s += profile.rename_s or 0
        if owed_s >= _SHORTEST_SLEEP_S:
            pause_s, owed_s = owed_s, 0.0
            time.sleep(pause_s)

    sys.addaudithook(audit)


def _helper_module(name: str, work: str) -> ModuleType:
    def display_dataframe_to_user(name: str, dataframe: Any) -> Any:
        dataframe.to_csv(os.path.join(work, f"{name.replace('/', '_')}.csv"))
        return dataframe.head()

    module = ModuleType(name)
    module.__spec__ = ModuleSpec(name, None)
    vars(module).update(display_dataframe_to_user=display_dataframe_to_user)
    return module
