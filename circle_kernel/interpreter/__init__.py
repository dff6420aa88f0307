"""A limited, measured, stateful Python for other programs. docs/interpreter.md is the manual."""

from circle_kernel.interpreter.asynchronous import AsyncInterpreter
from circle_kernel.interpreter.blocking import Interpreter

__all__ = ["AsyncInterpreter", "Interpreter"]
