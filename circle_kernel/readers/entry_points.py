"""Plug-ins, by the name of their entry point."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points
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


@contextmanager
def blamed(what: str, kind: type[CircleKernelError] = InputError) -> Iterator[None]:
    """Turns whatever a plug-in's code raises into one line that names the plug-in."""
    try:
        yield
    except CircleKernelError:
        raise
    except (Exception, SystemExit) as error:
        raise kind(f"{what} ({' '.join(f'{type(error).__name__}: {error}'.split())}).") from error
