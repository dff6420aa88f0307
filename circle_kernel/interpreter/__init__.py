"""A limited, measured, stateful Python for other programs. See docs/reference/interpreters.md."""

from circle_kernel.interpreter.asynchronous import AsyncInterpreter
from circle_kernel.interpreter.blocking import Interpreter

__all__ = ["AsyncInterpreter", "Interpreter"]
