"""Matplotlib's list of fonts, made once, since every new home folder would have it read all the fonts again.

It comes from a sandbox that sees the same fonts and has run only our code, so no trial can pass anything to another.
"""

import re
import threading
from contextlib import suppress
from dataclasses import replace

from circle_kernel.errors import HarnessError
from circle_kernel.kernel.client.session import Session
from circle_kernel.kernel.protocol import Setup
from circle_kernel.units import MIB

_PLOTS = re.compile(r"matplotlib|seaborn|pylab|\.(?:plot|hist|boxplot)\b")
_MAKE = """
import glob, shutil, matplotlib.font_manager
for path in glob.glob(f"{matplotlib.get_cachedir()}/fontlist-*.json"):
    shutil.copy(path, ".")
"""
_lock = threading.Lock()
_lists: dict[str, dict[str, str] | None] = {}  # None once one kernel has made its own


def may_plot(code: str) -> bool:
    return _PLOTS.search(code) is not None


def font_list(setup: Setup) -> dict[str, str]:
    """Each file's name and text. The first kernel of a process gets none, since it may be the only one."""
    limits = replace(
        setup.profile,
        name="fonts",
        wall_s=60,
        cpu_s=60,
        memory_bytes=384 * MIB,
        disk_bytes=64 * MIB,
        files=1000,
        processes=32,
        output_bytes=MIB,
    )
    maker = Setup(limits, setup.backend, setup.isolation)
    with _lock:
        if (key := repr(maker)) not in _lists:
            _lists[key] = None
        elif _lists[key] is None:
            _lists[key] = {}
            with suppress(HarnessError, OSError), Session(maker) as session:
                if session.run(_MAKE).end == "ok":
                    _lists[key] = {name: session.get(name).decode() for name in session.names()}
        return _lists[key] or {}
