"""OpenAI's Responses, whose conversations are lists of items."""

from collections.abc import Iterator

from circle_kernel.readers.agent_logs.shape import (
    Event,
    Json,
    LoggedCall,
    LoggedEnd,
    LoggedResult,
    as_text,
    call_in,
    ending,
    first,
    inner,
    kind_of,
    name_in,
)

_NO_CODE = (
    "web_search",
    "file_search",
    "image_generation",
    "tool_search",
    "clock",
    "video_metadata",
    "video_read",
)
_BOOKKEEPING = (
    *("reasoning", "reasoning_deadline", "item_reference", "compaction", "current_time_reminder"),
    *("mcp_list_tools", "mcp_approval_response", "additional_tools", "configuration_update"),
)


def is_item(item: Json) -> bool:
    """As against a message."""
    kind = kind_of(item)
    return "role" not in item and (
        kind.endswith(("_call", "_output", "_request")) or kind in (*_BOOKKEEPING, "program")
    )


def item_events(item: Json) -> Iterator[Event]:
    kind, call_id = kind_of(item), name_in(item, "call_id", "id")
    if kind.endswith("_output"):
        yield LoggedResult(call_id, as_text(item.get("output")), item.get("status") == "failed")
    elif kind not in _BOOKKEEPING:
        tool = kind.removesuffix("_call") or "(unnamed)"
        if "name" in item:
            yield call_in(item)
        else:
            arguments = first(item, "action", "operation") or {
                key: item[key] for key in item.keys() & {"code"}
            }
            yield LoggedCall(tool, arguments, call_id, runs_no_code=tool in _NO_CODE)
        if (output := first(item, "outputs", "output")) is not None:
            yield LoggedResult(call_id, as_text(output))


def end_of(response: Json) -> Iterator[LoggedEnd]:
    if (status := response.get("status")) in ("incomplete", "in_progress", "queued", "cancelled"):
        reason = inner(response, "incomplete_details").get("reason")
        yield next(ending(reason), LoggedEnd("truncated", str(reason or status)))
