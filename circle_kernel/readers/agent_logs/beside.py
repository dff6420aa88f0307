"""Which keys beside the messages of a record are the user's own columns."""

from collections.abc import Collection, Sequence

from circle_kernel.readers.agent_logs.shape import Json, inner
from circle_kernel.readers.rows import column_key


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


# These are read, or are the provider's own.
_NO_COLUMNS = _names("""
    messages contents conversation history input inputs system instructions system_instruction request params body
    response result completion message output outputs choices candidates content parts role id metadata model
    model_version object error tools tool_choice usage tool_calls tool_call_id function_call functions refusal
    sdk_http_response
""")
# Beside a reply's own keys these are the API's. A user may use the same words beside `messages`.
_OF_A_REPLY = _names("""
    type status created created_at completed_at background billing text store incomplete_details max_output_tokens
    max_tool_calls parallel_tool_calls reasoning previous_response_id prompt_cache_key prompt_cache_retention
    safety_identifier truncation service_tier top_logprobs system_fingerprint container stop_reason stop_sequence
    stop_details usage_metadata response_id responseid prompt_feedback parsed automatic_function_calling_history
    name
""")
_PLAIN = _names("result message usage")  # these are the user's where they hold no object or list


def columns_of(record: Json, layers: Sequence[Json], is_reply: bool) -> Json:
    theirs: Collection[str] = _OF_A_REPLY if is_reply else ()
    found = {key: value for layer in layers for key, value in inner(layer, "metadata").items()}
    return found | {
        key: value
        for key, value in record.items()
        if ((name := column_key(key)) not in _NO_COLUMNS and name not in theirs)
        or (name in _PLAIN and not isinstance(value, dict | list))
    }
