"""Inside the kernel: what every message passes on its way out."""

import os
from typing import Any

from jupyter_client.session import Session

from circle_kernel.kernel.notes import Notes
from circle_kernel.kernel.protocol import MOST_DISPLAY_CHARS, dropped
from circle_kernel.text import clip, well_formed
from circle_kernel.units import format_size

_MOST_BYTES = 3 * MOST_DISPLAY_CHARS  # of all the forms of one display, beside its plain text
_OUR_FRAMES = os.path.dirname(__file__)  # our hooks are no part of the code's tracebacks


class BoundedSession(Session):
    """Counts results, plots and tracebacks as output, and keeps every message small and well formed."""

    notes: Notes
    shown_chars: int

    def serialize(self, msg: dict[str, Any], ident: Any = None) -> list[bytes]:
        content = msg.get("content")
        if isinstance(content, dict) and msg["header"]["msg_type"] != "stream":
            if "traceback" in content:
                content["evalue"] = clip(content.get("evalue", ""), self.shown_chars)
                content["traceback"] = [
                    clip(part, self.shown_chars)
                    for part in content["traceback"][-200:]
                    if _OUR_FRAMES not in part
                ]
            elif msg["header"]["msg_type"] in ("execute_result", "display_data", "update_display_data"):
                content["data"] = self._bounded(content["data"])
            msg["content"] = _without_surrogates(content)
        return super().serialize(msg, ident)

    def _bounded(self, bundle: dict[str, Any]) -> dict[str, Any]:
        sizes = {
            kind: len(value if isinstance(value, str | bytes) else str(value))
            for kind, value in bundle.items()
        }
        self.notes.output_bytes += max(sizes.values(), default=0)
        kept, text, room = {}, bundle.get("text/plain"), _MOST_BYTES
        lines = [clip(text, self.shown_chars)] if isinstance(text, str) else []
        for kind in sorted(bundle.keys() - {"text/plain"}, key=sizes.__getitem__):
            # A huge one is not packed, since the copy would count as the code's memory.
            if sizes[kind] <= room and (size := len(self.pack(_without_surrogates(bundle[kind])))) <= room:
                kept[kind], room = bundle[kind], room - size
            else:
                lines.append(dropped(kind, f"a display holds at most {format_size(_MOST_BYTES)}"))
        return {"text/plain": "\n".join(lines)} | kept if lines else kept


def _without_surrogates(value: Any) -> Any:
    """Jupyter cannot encode a lone one, and the whole message would be lost."""
    if isinstance(value, dict):
        return {_without_surrogates(key): _without_surrogates(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_without_surrogates(each) for each in value]
    return well_formed(value) if isinstance(value, str) and not value.isascii() else value
