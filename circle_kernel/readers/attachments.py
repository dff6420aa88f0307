"""Files that come with a prompt. docs/reference/inputs.md states the limits."""

import hashlib
import io
import os
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from circle_kernel.errors import HarnessError, InputError
from circle_kernel.records import Attachment, Profile, Prompt
from circle_kernel.units import MIB, format_size

MAX_FILES = 1000  # of one prompt
MAX_BYTES = 512 * MIB  # of one prompt's files together
_LONGEST_NAME = 255  # in bytes
_PAGE = 4096  # a file takes whole ones
_CHUNK = MIB

# A path or several, or each name in the work folder with its path or its bytes.
Files = str | Path | Iterable[str | Path | Attachment] | Mapping[str, str | Path | bytes]


def attach(source: str | Path | bytes, name: str | None = None) -> Attachment:
    """A file, or these bytes, under `name` in the work folder. By default a file keeps its own name."""
    if isinstance(source, bytes):
        found = Attachment(name or "", hashlib.sha256(source).hexdigest(), len(source), source)
    else:
        path = os.path.abspath(source)
        try:
            if not stat.S_ISREG((file := os.stat(path)).st_mode):
                raise InputError(f"Cannot attach {source}: it is not a regular file.")
            _check_size(file.st_size, f"{source} has")
            digest = _digest(path, file.st_size, file.st_mtime_ns, file.st_ctime_ns)
        except OSError as error:
            raise InputError(f"Cannot attach {source}: {error.strerror}.") from error
        found = Attachment(name or Path(path).name, digest, file.st_size, path)
    check_files([found])
    return found


def attach_all(files: Files, profile: Profile | None = None) -> tuple[Attachment, ...]:
    """A folder stands for the files below it, and keeps its name. A file that is given twice counts once."""
    named: list[tuple[str | None, str | Path | bytes | Attachment]] = (
        list(files.items())
        if isinstance(files, Mapping)
        else [(None, each) for each in ([files] if isinstance(files, str | Path) else files)]
    )
    found: list[Attachment] = []
    for name, source in named:
        if isinstance(source, Attachment):
            found.append(source)
        elif not isinstance(source, bytes) and os.path.isdir(source := os.path.expanduser(source)):
            top = name or ("" if Path(source) == Path() else os.path.basename(os.path.abspath(source)))
            found += [attach(Path(source, below), os.path.join(top, below)) for below in files_below(source)]
        else:
            found.append(attach(source, name))
    check_files(unique := tuple(dict.fromkeys(found)), profile)
    return unique


def files_below(top: str | Path) -> list[str]:
    """Without hidden ones, such as .git and .env. The limits hold before anything is read."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot attach {error.filename}: {error.strerror}.") from error

    found, size = [], 0
    for folder, folders, names in os.walk(top, onerror=refuse):
        folders[:] = [name for name in folders if name[0] != "." and name != "__pycache__"]
        for path in (os.path.join(folder, name) for name in names if name[0] != "."):
            found.append(os.path.relpath(path, top))
            _check_size(
                size := size + (os.path.isfile(path) and os.path.getsize(path)), f"{top} has at least"
            )
            if len(found) > MAX_FILES:
                raise InputError(f"{top} holds more than the limit of {MAX_FILES:,} files.")
    if not found:
        raise InputError(f"Cannot attach {top}: it holds no file.")
    return sorted(found)


def check_files(files: Sequence[Attachment], profile: Profile | None = None) -> None:
    """Refuses names that leave the work folder or clash, and more than the limits or the quota allow."""
    if len(files) > MAX_FILES:
        raise InputError(f"More than the limit of {MAX_FILES:,} files are attached.")
    _check_size(sum(file.size_bytes for file in files), "The attached files have")
    taken = {str(folder) for file in files for folder in PurePosixPath(file.name).parents} - {"."}
    for name in (file.name for file in files):
        if {"", ".", ".."} & set(name.split("/")) or not name.isprintable():
            raise InputError(f"The name {name!r:.80} is not a plain path inside the work folder.")
        if len(name.encode()) > _LONGEST_NAME:
            raise InputError(f"The name {name!r:.80} is longer than {_LONGEST_NAME} bytes.")
        if name in taken:
            raise InputError(f"Two attached files or folders have the name {name!r}.")
        taken.add(name)
    space = sum(-(-file.size_bytes // _PAGE) * _PAGE for file in files)
    if profile and (space > profile.disk_bytes or len(taken) > profile.files):
        raise InputError(
            f"The attached files take {format_size(space)} under {len(taken):,} names, and the profile "
            f"{profile.name} allows {format_size(profile.disk_bytes)} and {profile.files:,}."
        )


def content(file: Attachment) -> Iterator[bytes]:
    """Its bytes, a piece at a time. Ends in a HarnessError if they are missing, or not those that were attached."""
    digest, size = hashlib.sha256(), 0
    try:
        with _open(file) as stream:
            while size <= file.size_bytes and (chunk := stream.read(_CHUNK)):
                digest.update(chunk)
                size += len(chunk)
                yield chunk
    except OSError as error:
        raise HarnessError(f"the attached file {file.name} is missing ({error})") from error
    if digest.hexdigest() != file.sha256:
        raise HarnessError(f"the attached file {file.name} has changed since it was attached")


def save(file: Attachment, folder: Path) -> None:
    """Copy it into `folder` under its hash, unless it is there already."""
    if not (path := _saved_at(file, folder)).exists():
        folder.mkdir(exist_ok=True)
        draft = path.with_suffix(f".{os.urandom(4).hex()}")  # so that a kill never leaves half a file
        try:
            with draft.open("wb") as stream:
                stream.writelines(content(file))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def kept_in(prompt: Prompt, folder: Path | None) -> Prompt:
    """The prompt with its files' sources where `save` puts them, or with none."""
    files = tuple(
        replace(file, source=str(_saved_at(file, folder)) if folder else None) for file in prompt.files
    )
    return replace(prompt, files=files) if files else prompt


def _saved_at(file: Attachment, folder: Path) -> Path:
    return folder / (file.sha256 if file.sha256.isalnum() else "invalid")  # a stored run may be a stranger's


def _open(file: Attachment) -> BinaryIO:
    if isinstance(file.source, bytes):
        return io.BytesIO(file.source)
    if not os.path.isfile(file.source or ""):
        raise FileNotFoundError(f"there is no file {file.source}" if file.source else "it has no source")
    return open(file.source or "", "rb")


@lru_cache(maxsize=4096)
def _digest(path: str, *_version: int) -> str:
    """Many prompts may share one large file."""
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _check_size(size: int, subject: str) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{subject} {format_size(size)}, more than the limit of {format_size(MAX_BYTES)}.")
