"""Inside the kernel: output is counted in full, but only a bounded part is kept or sent."""

import codecs
import os
import select
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ipykernel.iostream import IOPubThread, OutStream

from circle_kernel.kernel.notes import Notes
from circle_kernel.kernel.protocol import TAIL_CHARS
from circle_kernel.text import cut_marker, overwritten

_PROMPT_LINES = 50  # of each cell are sent at once, so that a kill or a held GIL cannot lose them
_PROMPT_GAP_S = 0.05  # and later ones if they come this far apart
_PIPE_BYTES = 2**20
_FRAME_GAP_S, _LONGEST_FRAME = 0.1, 2000  # of a line that is drawn again and again


class Publisher(IOPubThread):
    def schedule(self, f: Callable[[], object]) -> None:
        """ipykernel opens a socket for each thread that prints, so code with no descriptor left would hang."""
        if self.thread.is_alive():
            self.io_loop.add_callback(f)
        else:
            f()


class Capture:
    """Takes over descriptors 1 and 2, and decides how much of a cell's output goes to the client."""

    def __init__(self, notes: Notes, shown_chars: int) -> None:
        self.notes = notes
        self.forked = False
        self.on_piped: Callable[[bytes], None] = lambda _: None
        os.register_at_fork(after_in_child=lambda: setattr(self, "forked", True))
        self._shown_chars = shown_chars
        self._draining = threading.Lock()
        self._pipes: dict[int, tuple[str, codecs.IncrementalDecoder]] = {}
        for number, name in ((1, "stdout"), (2, "stderr")):
            reader, writer = os.pipe()
            os.dup2(writer, number)
            os.close(writer)
            os.set_blocking(reader, False)
            self._pipes[reader] = name, codecs.getincrementaldecoder("utf-8")("replace")
        self.streams: dict[str, CappedStream] = {}
        self.begin_cell()

    def start(self) -> None:
        threading.Thread(target=self._pump, name="capture", daemon=True).start()

    def begin_cell(self) -> None:
        self.room = self._shown_chars - TAIL_CHARS
        self.prompt_lines = _PROMPT_LINES

    def catch_up(self) -> None:
        """Send all that is waiting, before a display or at the end of a cell."""
        for other in (sys.stdout, sys.stderr, sys.__stdout__):  # code may write through a wrapper of its own
            if other and not isinstance(other, CappedStream):
                with suppress(Exception):
                    other.flush()
        self._drain()
        for stream in self.streams.values():
            stream.end_frame()
        cut, tail = self.notes.take_held_back()
        if tail:
            self.streams["stdout"].send(cut_marker(cut) + tail if cut else tail)

    def _pump(self) -> None:
        while self._pipes:
            select.select(list(self._pipes), [], [])
            self._drain()

    def _drain(self) -> None:
        with self._draining:
            for reader, (name, decoder) in list(self._pipes.items()):
                try:
                    data = os.read(reader, _PIPE_BYTES)
                except BlockingIOError:
                    continue
                if not data:  # the code closed this descriptor
                    del self._pipes[reader]
                self.notes.piped_bytes += len(data)
                self.on_piped(data)
                self.streams[name].publish(decoder.decode(data), len(data))


class CappedStream(OutStream):
    encoding, errors, mode = "utf-8", "replace", "w"
    line_buffering = write_through = False

    def __init__(self, capture: Capture, session: Any, pub_thread: Any, name: str) -> None:
        super().__init__(session, pub_thread, name, watchfd=False)
        self._capture = capture
        self._number = 1 if name == "stdout" else 2
        self._unsent = False
        self._sent_at = 0.0
        self._line = self._frame = ""
        self._is_master_process = lambda: True  # type: ignore[method-assign]  # forks never reach the base class
        self.buffer = open(self._number, "wb", buffering=0, closefd=False)  # noqa: SIM115
        capture.streams[name] = self

    def fileno(self) -> int:
        return self._number

    def reconfigure(self, **_: object) -> None:
        """Text reaches the client as text, and promptly, so no setting matters."""

    def detach(self) -> Any:
        return self.buffer

    def write(self, text: str) -> int:
        if not isinstance(text, str):
            raise TypeError(f"write() argument must be str, not {type(text).__name__}")
        if self.closed:
            raise ValueError("I/O operation on closed file")
        if self._capture.forked:  # the kernel's sockets and threads are not in this process
            self._line += text
            if "\n" in text or len(self._line) > _PIPE_BYTES:
                self.flush()
        else:
            self.publish(text, len(text) if text.isascii() else len(text.encode(errors="replace")))
        return len(text)

    def publish(self, text: str, size: int) -> None:
        self._capture.notes.output_bytes += size
        if self._frame or "\r" in text:
            # A progress bar is one line, however often it is drawn, so it must not use up the room.
            text = self._frame + text
            start = 0 if self._frame else text.index("\r")
            done, end, frame = text[start:].rpartition("\n")
            redrawn = "\r" * bool(done.strip("\r")) + overwritten(done) + end
            text, self._frame = text[:start] + redrawn, ""
            if "\r" in frame and len(frame := "\r" + overwritten(frame, True)) < _LONGEST_FRAME:
                self._frame, frame = frame, ""
            self._pass_on(text + frame)
            if self._frame and self._capture.room and time.monotonic() - self._sent_at > _FRAME_GAP_S:
                self.send(self._frame)
                self.flush()
        else:
            self._pass_on(text)

    def end_frame(self) -> None:
        frame, self._frame = self._frame, ""
        self._pass_on(frame)

    def _pass_on(self, text: str) -> None:
        capture = self._capture
        if (room := capture.room) < len(text):
            capture.notes.hold_back(text[room:])
            text = text[:room]
        if text:
            capture.room = room - len(text)
            self.send(text)
            prompt = capture.prompt_lines > 0 or time.monotonic() - self._sent_at > _PROMPT_GAP_S
            if ("\n" in text and prompt) or not capture.room:
                capture.prompt_lines -= 1
                self.flush()

    def send(self, text: str) -> None:
        if self.closed:  # by the code; its children's pipes must still be emptied
            return
        super().write(text if text.isascii() else text.encode(errors="replace").decode())
        self._unsent = True

    def flush(self) -> None:
        if self._capture.forked:
            data, self._line = memoryview(self._line.encode(errors="replace")), ""
            while data:
                data = data[os.write(self._number, data) :]
        elif self._unsent:
            self._unsent = False
            super().flush()
            super().flush()  # the first only queued the message, behind its own signal that it was done
            self._sent_at = time.monotonic()
