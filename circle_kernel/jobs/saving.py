"""Copying what code made out of its sandbox. Its names and contents are untrusted. See docs/reference/inputs.md."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from circle_kernel.errors import CircleKernelError, InputError
from circle_kernel.kernel.client.files import Entry
from circle_kernel.kernel.client.session import Session
from circle_kernel.records import Attachment
from circle_kernel.text import counted, say
from circle_kernel.units import GIB, format_size

MAX_SAVED_FILES, MAX_SAVED_BYTES = 10_000, 2 * GIB
_MOST_NOTES = 20
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Saver:
    """Give it to a job as `collect`, and call `report` once the job's own result has been shown."""

    def __init__(self, folder: str | Path, inputs: Sequence[Attachment] = ()) -> None:
        """The folder is tried at once, so that no work is done for nothing."""
        self.folder = Path(folder).expanduser()
        self.saved: list[Path] = []
        self._inputs = {file.name: file for file in inputs}
        self._notes: list[str] = []
        self._failure: str | None = None
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()
        except OSError as error:
            cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise InputError(f"Cannot save files in {folder}: {cause}.") from error

    def __call__(self, session: Session) -> None:
        try:
            made = [entry for entry in session.entries() if not self._is_no_output(session, entry)]
            _check_amount([entry for entry in made if not entry.problem])
        except OSError as error:
            self._failure = f"No file was saved: {error.strerror or error}."
            return
        for entry in made:
            if entry.problem:
                self._notes.append(f"Left out {entry.name!r:.200}: {entry.problem}.")
                continue
            try:
                self._save(session, entry)
            except OSError as error:
                self._failure = f"Could not save {entry.name!r:.200}: {error.strerror or error}."

    def report(self) -> None:
        """Says what was saved and left out. Raises CircleKernelError if a regular file was not saved."""
        for note in self._notes[:_MOST_NOTES]:
            say(note)
        if more := self._notes[_MOST_NOTES:]:
            say(f"There are {len(more):,} more that were left out or renamed.")
        if self.saved or not self._failure:
            say(f"Saved {counted(len(self.saved), 'file')} in {self.folder}")
        if self._failure:
            raise CircleKernelError(self._failure)

    def _is_no_output(self, session: Session, entry: Entry) -> bool:
        """An input that is as it came, or Python's own cache of a module."""
        if "__pycache__" in entry.name.split("/"):
            return True
        given = self._inputs.get(entry.name)
        if not given or entry.problem or given.size_bytes != entry.size_bytes:
            return False
        return _digest(session.stream(entry.name)) == given.sha256

    def _save(self, session: Session, entry: Entry) -> None:
        def content() -> Iterator[bytes]:
            return session.stream(entry.name, entry.size_bytes)

        *parents, name = "".join(char if char.isprintable() else "_" for char in entry.name).split("/")
        with folder_below(self.folder, parents) as (folder, parents):
            for free in names_like(name):
                try:
                    file = os.open(free, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder)
                except FileExistsError:
                    if holds(folder, free, entry.size_bytes, content()):
                        break
                    continue
                try:
                    with open(file, "wb") as stream:
                        stream.writelines(content())
                except BaseException:
                    os.unlink(free, dir_fd=folder)
                    raise
                break
        self.saved.append(self.folder.joinpath(*parents, free))
        if (path := "/".join([*parents, free])) != entry.name:
            cause = "is taken" if entry.name.isprintable() else "cannot be shown"
            self._notes.append(f"Saved {entry.name!r:.200} as {path!r:.200}, because its name {cause}.")


def _check_amount(files: Sequence[Entry]) -> None:
    if len(files) > MAX_SAVED_FILES:
        raise OSError(f"the code made {len(files):,}, more than the limit of {MAX_SAVED_FILES:,}")
    if (size := sum(file.size_bytes for file in files)) > MAX_SAVED_BYTES:
        raise OSError(f"they have {format_size(size)}, more than the limit of {format_size(MAX_SAVED_BYTES)}")


def names_like(name: str) -> Iterator[str]:
    stem, suffix = os.path.splitext(name)
    yield name
    yield from (f"{stem} ({number}){suffix}" for number in count(2))


@contextmanager
def folder_below(top: str | Path, parents: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """A descriptor on the folder, and the names that lead to it. A link or a file in the way is passed by."""
    here, taken = os.open(top, os.O_RDONLY | os.O_DIRECTORY), []
    try:
        for parent in parents:
            for name in names_like(parent):
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=here)
                if stat.S_ISDIR(os.stat(name, dir_fd=here, follow_symlinks=False).st_mode):
                    break
            above, here = here, os.open(name, _FOLDER, dir_fd=here)
            os.close(above)
            taken.append(name)
        yield here, taken
    finally:
        os.close(here)


def holds(folder: int, name: str, size_bytes: int, content: Iterable[bytes]) -> bool:
    found = os.stat(name, dir_fd=folder, follow_symlinks=False)
    if not stat.S_ISREG(found.st_mode) or found.st_size != size_bytes:
        return False
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=folder), "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == _digest(content)


def _digest(content: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in content:
        digest.update(chunk)
    return digest.hexdigest()
