"""Values that wait in a temporary file, which has no name and is gone when it is closed."""

import os
import pickle
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, Generic, TypeVar

from circle_kernel.errors import CircleKernelError

T = TypeVar("T")


class Spool(Generic[T]):
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def add(self, value: T) -> int:
        """Where `get` finds it."""
        try:
            place = self._file.seek(0, os.SEEK_END)
            self._file.write(pickle.dumps(value))
            self._file.flush()
        except OSError as error:
            folder = tempfile.gettempdir()
            raise CircleKernelError(
                f"Cannot write in {folder}: {error.strerror}. TMPDIR names another place."
            ) from error
        return place

    def get(self, place: int) -> T:
        self._file.seek(place)
        value: T = pickle.load(self._file)
        return value


@contextmanager
def spooled() -> Iterator[Spool[Any]]:
    with tempfile.TemporaryFile() as file:
        yield Spool(file)
