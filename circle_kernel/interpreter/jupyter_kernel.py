"""A kernel for Jupyter's own clients, whose cells pass through the same core as an `Interpreter`'s."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress

from circle_kernel.admission import Caller, process_admission
from circle_kernel.errors import Cancelled, HarnessError
from circle_kernel.guardrails import Guardrail
from circle_kernel.interpreter.notebook_folder import NotebookFolder
from circle_kernel.kernel.client.relay import Relay
from circle_kernel.kernel.client.session import Session
from circle_kernel.kernel.client.setup import Setup
from circle_kernel.kernel.messages import Kill
from circle_kernel.trial import Events, Services
from circle_kernel.trial.kernel import TrialKernel

_IDLE_POLL_S = 0.1
_LOST = "KernelLost"


class JupyterKernel:
    """Each kernel process has a thread, from `start` until `exit` is set. Then the client's manager restarts it."""

    def __init__(
        self,
        setup: Setup,
        relay: Relay,
        guardrails: Sequence[Guardrail],
        events: Events,
        answers_lost_cells: bool,
        folder: NotebookFolder | None = None,
    ) -> None:
        self.relay, self.folder = relay, folder
        self.exit: int | None = 0
        self.to_tell: list[str] = []  # at the top of the next cell
        self.interrupted = False  # which ends a cell's wait for its turn
        self._events, self._answers_lost_cells = events, answers_lost_cells
        self._session = Session(setup, extends_wall=True, runs_once=True, client=relay)
        services, caller = Services(host=process_admission()), Caller(self._stops_waiting)
        self._kernel = TrialKernel(setup, services, guardrails, events, True, (), caller, self._session)
        self._thread: threading.Thread | None = None
        self._changing = threading.Lock()  # a shutdown can come in the middle of a restart
        self._closed = False

    def start(self) -> None:
        with self._changing:
            if self._closed:
                return
            self._stop()
            self._session.start()
            if self.folder:
                self.folder.start()
            self.exit = None
            self._thread = threading.Thread(target=self._serve, name="limited-kernel", daemon=True)
            self._thread.start()

    def kill(self) -> None:
        self.interrupted = True
        with suppress(HarnessError):  # without its warden, the kernel is gone already
            self.relay.sandbox.ask(Kill())

    def close(self) -> None:
        with self._changing, closing(self._kernel):
            self._closed = True
            self._stop()
            if self.folder:
                self.folder.close()

    def _stop(self) -> None:
        while self._thread and self._thread.is_alive():
            self.kill()
            self._thread.join(_IDLE_POLL_S)

    def _serve(self) -> None:
        try:
            while self._session.exit is None and not self._lost_between_cells():
                if self.relay.next_cell():
                    self._run()
                    continue
                if self.folder:
                    self.folder.between_cells()
                until = time.monotonic() + _IDLE_POLL_S
                while not self.relay.waiting and (left_s := until - time.monotonic()) > 0:
                    self.relay.pass_on(left_s)
        except Exception as error:
            logging.getLogger(__name__).warning("A limited kernel failed.", exc_info=True)
            self.kill()
            self._session.exit, self._kernel.in_cell = 1, False
            self._end_cell(
                f"The kernel was lost with its variables, and the code is not at fault: {error}", _LOST
            )
        finally:
            self._kernel.rest()
            self.exit = self._session.exit

    def _lost_between_cells(self) -> bool:
        """Threads and children run on between cells, and can meet any limit but the wall clock's."""
        if (met := self._session.between_cells()) and met.limit_met:
            self._events.cell_ended(met)
            self.relay.say(met.output)
            self.to_tell.append(met.output)
        return self._session.exit is not None

    def _run(self) -> None:
        request, self.interrupted = self.relay.cell["content"], False
        told, self.to_tell = self.to_tell, []
        for words in told:
            self.relay.say(words)
        words, failure, failed = self._outcome(code := str(request.get("code", "")))
        if self.folder:
            self.folder.after_cell()
            words = "\n".join(filter(None, [words, self.folder.explain(self.relay.error, code)]))
        if words:
            self.relay.say(words)
        self._say_folder_notes()
        self._end_cell("\n".join(filter(None, [*told, words])), failure)
        if failed and request.get("stop_on_error", True) and not request.get("silent"):
            while self.relay.next_cell():
                self.relay.end_cell("")

    def _say_folder_notes(self) -> None:
        if self.folder and not self.relay.cell["content"].get("silent"):  # nobody reads a silent cell
            for note in self.folder.take_notes():
                self.relay.say(note)

    def _end_cell(self, words: str, failure: str | None) -> None:
        """The cells that wait were meant for the same kernel, so they are lost with it."""
        if failure == _LOST:
            logging.getLogger(__name__).warning("A limited kernel was lost. %s", words.partition("\n")[0])
        reply = failure != _LOST or self._answers_lost_cells
        self.relay.end_cell(words, failure, reply)
        while failure == _LOST and self.relay.next_cell():
            self.relay.end_cell("This code was not run, because the kernel was lost first.", _LOST, reply)

    def _outcome(self, code: str) -> tuple[str, str | None, bool]:
        """What the client is told, the name of an error of ours if the cell ends in one, and whether it failed."""
        try:
            if refused := self._kernel.screen(code):
                return refused[1].output, "GuardrailError", True
            if self.folder:
                self.folder.before_cell(code, self._stops_waiting)
                self._say_folder_notes()
            cell = self._kernel.run(code)
        except Cancelled:
            return "This code was interrupted while it waited for its turn.", "KeyboardInterrupt", True
        except Exception as error:
            if self._kernel.in_cell:
                raise
            return f"This code was not run, and is not at fault: {error}", type(error).__name__, True
        self._kernel.rest()
        self._kernel.forget_cells()
        return cell.output, None if self._session.exit is None else _LOST, cell.error is not None

    def _stops_waiting(self) -> bool:
        """Clients are served meanwhile. A cell that runs gets the signal itself, and may ignore it."""
        if self._kernel.in_cell:
            return False
        self.relay.pass_on(0)
        return self.interrupted
