"""Our own errors and interrupts, as one line in a notebook."""

from collections.abc import Iterator
from contextlib import contextmanager

from circle_kernel.errors import CircleKernelError
from circle_kernel.text import printable


@contextmanager
def briefly() -> Iterator[None]:
    """Also a decorator. The exception keeps its type and its traceback; only what IPython shows of it changes."""
    try:
        yield
    except (CircleKernelError, KeyboardInterrupt) as error:
        words = " ".join(str(error).split()) or "the limited kernel was stopped."
        lines = [printable(f"{type(error).__name__}: {words}")]
        vars(error)["_render_traceback_"] = lambda: lines
        raise
