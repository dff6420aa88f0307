"""What of a folder can be shared, and why the rest cannot. The rules are the same in both directions."""

import os
import re
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from circle_kernel.confine.files import parent_inside

ORIGINALS = "circle-kernel-originals"  # not hidden, so that JupyterLab's file browser shows it
HIDDEN = "names that start with a dot are never shared"
OURS = "the name is kept for caches and for circle-kernel's own folders"
TOO_MANY = "there are too many files to look through"
_OUR_NAME = re.compile(rf"__pycache__|{ORIGINALS}|circle-kernel-\d+-\d+-\d+")  # the last is a sandbox
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_DEEPEST = 64
_MOST_READ = 5  # times the entries that are kept


@dataclass
class Survey:
    """By names relative to the folder. The folder itself is `.`, and is left out if it was not read whole."""

    found: dict[str, os.stat_result] = field(default_factory=dict)  # files and folders
    left_out: dict[str, str] = field(default_factory=dict)  # with the reason


def survey(path: str, most: int) -> Survey:
    """The nearest `most` entries, so that it is quick in any folder. A subfolder is read whole or not at all."""
    result, folders, unread = Survey(), ["."], _MOST_READ * most
    for folder in folders:
        prefix, room = f"{folder}/".removeprefix("./"), max(0, min(most - len(result.found), unread))
        try:
            with parent_inside(path, f"{prefix}any") as (parent, _):
                with os.scandir(parent) as listing:
                    parts = [entry.name for entry in islice(listing, room + 1)]
                unread -= len(parts)
                if len(parts) > room:
                    result.left_out[folder] = TOO_MANY
                    if prefix:
                        del result.found[folder]
                        continue
                for part in sorted(parts[:room]):
                    with suppress(FileNotFoundError):
                        name, status = prefix + part, os.lstat(part, dir_fd=parent)
                        if reason := _why_not(name, status, parent):
                            result.left_out[name] = reason
                            continue
                        result.found[name] = status
                        if stat.S_ISDIR(status.st_mode):
                            folders.append(name)
        except OSError as error:
            result.found.pop(folder, None)
            result.left_out[folder] = f"it cannot be read ({error.strerror})"
    return result


def why_unshared(path: str, name: str, passing_links: bool = False) -> str | None:
    """The rule that leaves out this name, or a folder above it."""
    parts = name.split("/")
    for end in range(1, len(parts) + 1):
        above = "/".join(parts[:end])
        with suppress(OSError), parent_inside(path, above) as (parent, last):
            status = os.lstat(last, dir_fd=parent)
            if (stat.S_ISDIR(status.st_mode) or not passing_links) and (
                reason := _why_not(above, status, parent)
            ):
                return reason
    return None


def signature(status: os.stat_result | None) -> tuple[int, ...] | None:
    """It differs between any two versions of a file."""
    return (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) if status else None


def _why_not(name: str, status: os.stat_result, parent: int) -> str | None:
    if (part := name.rpartition("/")[2]).startswith("."):
        return HIDDEN
    if _OUR_NAME.fullmatch(part):
        return OURS
    if stat.S_ISLNK(status.st_mode):
        return "links are never followed"
    if not stat.S_ISDIR(status.st_mode):
        return None if stat.S_ISREG(status.st_mode) else "only regular files are shared"
    if name.count("/") >= _DEEPEST:
        return f"folders more than {_DEEPEST} deep are not shared"
    if part == "node_modules" or any(
        os.access(f"{part}/{mark}", os.F_OK, dir_fd=parent) for mark in _ENVIRONMENT_MARKS
    ):
        return "folders of installed packages are never shared"  # the user's own programs would run them
    return None
