"""Reaching files in a sandbox's work folder, where code may have left links and pipes."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@contextmanager
def parent_inside(folder: str, name: str, make: bool = False) -> Iterator[tuple[int, str]]:
    """A descriptor on the folder that holds `name`, reached by no link, and the last part of `name`."""
    *parents, last = name.split("/")
    if {"", ".", ".."} & {*parents, last}:
        raise OSError(f"{name!r} is not a plain path inside the work folder")
    here = os.open(folder, _FOLDER)
    try:
        for parent in parents:
            if make:
                with suppress(FileExistsError):
                    os.mkdir(parent, dir_fd=here)
            above, here = here, os.open(parent, _FOLDER, dir_fd=here)
            os.close(above)
        yield here, last
    finally:
        os.close(here)


def open_inside(folder: str, name: str, write: bool) -> int:
    """A descriptor on a regular file, or with no name on the folder. It follows no link."""
    if not name:
        return os.open(folder, _FOLDER)
    with parent_inside(folder, name, make=write) as (here, last):
        if write:
            with suppress(FileNotFoundError):  # it may be a hard link, or a pipe
                os.unlink(last, dir_fd=here)
        mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL if write else os.O_RDONLY
        file = os.open(last, mode | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644, dir_fd=here)
    if not stat.S_ISREG(os.fstat(file).st_mode):
        os.close(file)
        raise OSError("it is not a regular file")
    return file
