"""What an installed kernel does about the folder in which Jupyter started it, whether or not it shares it."""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from circle_kernel.errors import HarnessError
from circle_kernel.interpreter.missing_files import explain, names_in
from circle_kernel.interpreter.shared_folder import SharedFolder, held_folder
from circle_kernel.kernel.client.sandbox import Sandbox
from circle_kernel.records import Profile


class NotebookFolder:
    """The kernel's thread calls it, and `start` and `close` come while there is none."""

    def __init__(self, path: str, sandbox: Sandbox, profile: Profile, how_to_share: str) -> None:
        self.shares = False  # from the next `start`
        self._path, self._sandbox, self._profile = path, sandbox, profile
        with suppress(OSError):  # the current folder may have been deleted
            self._path = os.path.realpath(path)
        self._why_unshared = (
            f"this kernel does not share that folder. To share it, {how_to_share} and restart the kernel"
        )
        self._shared: SharedFolder | None = None
        self._notes: list[str] = []

    def start(self) -> None:
        """After each start of a kernel process."""
        if not self.shares:
            self._stop_sharing()
        elif self._shared:
            self._shared.save(thorough=True)
            self._shared.restore()
        else:
            try:
                self._shared = SharedFolder(self._path, self._sandbox, self._profile)
            except OSError as error:
                self._why_unshared = f"that folder cannot be opened ({error.strerror or error})"
                self._notes.append(f"The notebook's folder is not shared, because {self._why_unshared}.")

    def before_cell(self, code: str, cancelled: Callable[[], bool]) -> None:
        if self._shared:
            self._shared.copy_in(names_in(code, self._sandbox.work), cancelled)

    def after_cell(self) -> None:
        if self._shared:
            self._shared.save()

    def between_cells(self) -> None:
        if self._shared:
            self._shared.save_if_due()

    def explain(self, error: dict[str, Any], code: str) -> str | None:
        """Why the cell did not find a file, if that is what its error means."""
        why_absent = self._shared.why_absent if self._shared else lambda _: self._why_unshared
        with suppress(HarnessError):
            return explain(error, code, self._path, self._sandbox.work, self._kernel_has, why_absent)
        return None

    def take_notes(self) -> list[str]:
        notes, self._notes = self._notes, []
        return notes + (self._shared.take_notes() if self._shared else [])

    def close(self) -> None:
        self._stop_sharing()
        for note in self.take_notes():  # no cell is left to show them
            logging.getLogger(__name__).warning("In %s: %s", self._path, note)

    def _stop_sharing(self) -> None:
        if shared := self._shared:
            self._shared = None
            try:
                shared.save(thorough=True)
                self._notes += shared.take_notes()
            finally:
                shared.close()

    def _kernel_has(self, name: str) -> bool:
        descriptor = self._sandbox.open("")
        try:
            return held_folder(descriptor, self._sandbox.work).status(name) is not None
        finally:
            os.close(descriptor)
