"""The parts of the host that confined code may read: programs, libraries and this Python."""

import glob
import os
import site
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

_SYSTEM = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "share", "include")
_SETTINGS = ("ld.so.cache", "alternatives", "fonts", "mime.types", "protocols", "services", "os-release")
# `tty` is a process's own terminal. Kernels come from a session that has none, so it is never the user's.
DEVICES = tuple(f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty"))
STARTUP_FOLDER = os.path.join(os.path.dirname(__file__), "startup")  # see its sitecustomize.py


class _Installation(NamedTuple):
    paths: list[str]
    links: dict[str, str]


def readable_paths() -> list[str]:
    """Never a whole prefix, since people keep projects in /usr/src and beside a virtual environment."""
    return list(_installation().paths)


def leading_links() -> dict[str, str]:
    """The symbolic links outside those paths by which this Python reaches them, and the text of each."""
    return dict(_installation().links)


def package_folders() -> list[str]:
    own = {*site.getsitepackages(), site.getusersitepackages()}
    named = ("site-packages", "dist-packages")  # of an environment that this one is layered on
    return [path for path in sys.path if (path in own or path.endswith(named)) and os.path.isdir(path)]


def python_variables() -> dict[str, str]:
    """What another process needs in its environment to be this same Python, with the same packages."""
    named = {os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(":")}
    paths = [STARTUP_FOLDER] if sys.version_info >= (3, 14) else []
    paths += [path for path in package_folders() if path in named]
    found = {
        "LD_LIBRARY_PATH": ":".join(library_folders()),
        "PYTHONPATH": ":".join(paths),
        "PYTHONHOME": "" if sys.flags.ignore_environment else os.environ.get("PYTHONHOME", ""),
        "PYTHONUSERBASE": site.getuserbase() if site.getusersitepackages() in sys.path else "",
    }
    return {name: value for name, value in found.items() if value}


def foreign_variables(version: tuple[int, ...], same_base: bool) -> dict[str, str]:
    """As `python_variables`, for a Python that must see none of our packages."""
    kept = ("LD_LIBRARY_PATH", "PYTHONHOME") if same_base else ("LD_LIBRARY_PATH",)
    found = {name: value for name, value in python_variables().items() if name in kept}
    return found | {"PYTHONPATH": STARTUP_FOLDER} if version >= (3, 14) else found


def library_folders() -> list[str]:
    """Those of LD_LIBRARY_PATH, by which a cluster's modules find their libraries."""
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    return [os.path.normpath(path) for path in folders if os.path.isabs(path) and os.path.isdir(path)]


@cache
def _installation() -> _Installation:
    system = {os.path.join(prefix, name) for prefix in ("/", "/usr", "/usr/local") for name in _SYSTEM}
    system |= {f"/etc/{name}" for name in _SETTINGS} | {"/var/cache/fontconfig", "/nix/store"}
    system = set(filter(os.path.exists, system))
    python = set(filter(os.path.exists, _python_paths()))
    paths = _outermost(system | {os.path.realpath(path) for path in system | python})
    links = {link: os.readlink(link) for path in python for link in _links_along(path)}
    return _Installation(paths, {link: text for link, text in links.items() if not is_within(link, paths)})


def _python_paths() -> Iterator[str]:
    for prefix in {sys.base_prefix, sys.base_exec_prefix, sys.prefix}:
        yield from (os.path.join(prefix, name) for name in (*_SYSTEM, "pyvenv.cfg"))
    yield sys.executable
    yield from {STARTUP_FOLDER} & set(sys.path)
    for folder in package_folders():
        yield folder
        yield from _link_targets(folder)
    for folder in library_folders():
        # One with another name, such as a home folder, holds more than libraries.
        libraries = glob.glob(f"{glob.escape(folder)}/*.so*")
        if os.path.basename(folder) in ("lib", "lib32", "lib64"):
            yield folder
        yield from filter(os.path.isfile, libraries)


def _link_targets(top: str) -> set[str]:
    """Where packages really are, if they were installed as links, as uv, conda and Spack can do."""
    found, folders = set(), [top]
    for folder in folders:
        marker = f"{folder}/__init__.py"
        if folder != top and os.path.isfile(marker) and not os.path.islink(marker):
            continue  # it was copied, and reading all of it would slow every start
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_symlink():
                    target = os.path.join(folder, os.readlink(entry))
                    below_package = entry.path[len(top) + 1 :].partition("/")[2]
                    # The whole package, where the links mirror it, and not each of its files.
                    mirrored = target.endswith(entry.path[len(top) :])
                    found.add(target.removesuffix(f"/{below_package}") if mirrored else target)
                elif entry.is_dir() and entry.name != "__pycache__":
                    folders.append(entry.path)
    return found


def _links_along(path: str) -> Iterator[str]:
    """Every link that Linux follows to reach this path, which must exist."""
    reached = "/"
    for name in path.split("/"):
        reached = os.path.normpath(os.path.join(reached, name))
        if os.path.islink(reached):
            yield reached
            yield from _links_along(os.path.join(os.path.dirname(reached), os.readlink(reached)))
            reached = os.path.realpath(reached)


def is_within(path: str, tops: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(f"{top}/") for top in tops)


def _outermost(paths: set[str]) -> list[str]:
    found: list[str] = []
    for path in sorted(paths, key=lambda path: path.split("/")):
        if not is_within(path, found[-1:]):
            found.append(path)
    return found
