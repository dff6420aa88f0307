"""Stopping a cell's wall clock while it waits for a person's answer, without giving it time to compute."""

import signal

from circle_kernel.kernel.warden.monitor import Monitor
from circle_kernel.kernel.warden.tree import Tree

# Once other threads and children have used this much, all is frozen. Until then the kernel can send its output,
# and answer heartbeats.
_MOST_CPU_S = 0.1


class InputWait:
    """One wait. Time in which anything computed is not given back."""

    def __init__(self, monitor: Monitor, tree: Tree) -> None:
        self._monitor, self._tree = monitor, tree
        monitor.sample()
        self._idle_at_start_s, self._cpu_at_start_s = self._idle_s(), monitor.cpu_s
        self._frozen = False
        monitor.cell.awaits_input = True

    def enforce(self) -> None:
        if not self._frozen and self._monitor.cpu_s - self._cpu_at_start_s > _MOST_CPU_S:
            self._frozen = True
            self._tree.send(signal.SIGSTOP)

    def end(self) -> None:
        """The caller lets the processes go on."""
        cell = self._monitor.cell
        self._monitor.sample()
        cell.input_s += max(0.0, self._idle_s() - self._idle_at_start_s)
        cell.awaits_input = False

    def _idle_s(self) -> float:
        """Time that neighbours took is given back apart from this."""
        return self._monitor.now_s - self._monitor.cpu_s - self._monitor.cell_wait_s
