"""Plug-ins, by the name of their entry point, and a user's function, by its module or file."""

import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from circle_kernel.errors import CircleKernelError, InputError

T = TypeVar("T")


def load_plug_in(noun: str, name: str, checked: Callable[[Any], T], built_in: Collection[str] = ()) -> T:
    """From the group `circle_kernel.NOUNs`. No other plug-in is imported, so a broken one costs only itself."""
    installed = entry_points(group=f"circle_kernel.{noun}s")
    points = {point.value: point for point in installed.select(name=name)}
    # No other package can take one of our names.
    targets = [target for target in points if target.startswith("circle_kernel.")] or sorted(points)
    if not targets:
        known = ", ".join(dict.fromkeys([*built_in, *sorted(installed.names)]))
        choice = f"give one of {known}, or install its package" if known else "install circle-kernel again"
        raise InputError(f"No {noun} {name!r}: {choice}.")
    if len(targets) > 1:
        raise InputError(f"The {noun} {name!r} is both {' and '.join(targets)}. Uninstall one.")
    with blamed(f"Cannot load the {noun} {name!r} from {targets[0]}"):
        found = checked(points[targets[0]].load())
        if (own := getattr(found, "name", None)) != name:  # runs store this name, and load it again to resume
            raise ValueError(f"its `name` is {own!r}, which is not its entry point's")
    return found


def load_function(address: str) -> Callable[..., Any]:
    """`MODULE:FUNCTION`, which may be in the current folder, or `path.py:FUNCTION`."""
    home, _, name = address.strip().rpartition(":")
    if not (home and name):
        raise InputError(f"{address!r:.80} is not MODULE:FUNCTION or path.py:FUNCTION.")
    with blamed(f"Cannot load {address}"):
        function: Callable[..., Any] = attrgetter(name)(_module(home))
        if not callable(function):
            raise TypeError(f"{name} is not a function")
    return function


def _module(home: str) -> ModuleType:
    path = Path(home).expanduser().absolute()
    # Last, so that a file of the user's cannot take the place of a library that we import later.
    if (folder := str(path.parent) if home.endswith(".py") else os.getcwd()) not in sys.path:
        sys.path.append(folder)
    if not home.endswith(".py"):
        return import_module(home)
    spec = spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)  # dataclasses and pickle look it up there
    spec.loader.exec_module(module)
    return module


@contextmanager
def blamed(what: str, kind: type[CircleKernelError] = InputError) -> Iterator[None]:
    """Turns whatever a plug-in's code raises into one line that names the plug-in."""
    try:
        yield
    except CircleKernelError:
        raise
    except (Exception, SystemExit) as error:
        raise kind(f"{what} ({' '.join(f'{type(error).__name__}: {error}'.split())}).") from error
