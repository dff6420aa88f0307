"""Tables, statistics and the page that show stored runs. See docs/reference/reports.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from circle_kernel.report.build import build_report, summary_text
    from circle_kernel.report.page import write_html

__all__ = ["build_report", "summary_text", "write_html"]

# Loaded on first use, so that importing one module of this package does not load polars and scipy.
_HOMES = {"build_report": "build", "summary_text": "build", "write_html": "page"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
