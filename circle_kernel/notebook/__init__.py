"""Replaying trials in a notebook. docs/manual/notebooks.md is the manual."""

from circle_kernel.notebook.live import Replay, ask, compare, limited, replay, stored
from circle_kernel.notebook.shared import Kernel

__all__ = ["Kernel", "Replay", "ask", "compare", "limited", "replay", "stored"]
