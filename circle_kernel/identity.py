"""Which fields tell one run, or one set of prompts, from another.

A run's default folder, the check on resuming and the prompt hash all rest on this. A field that is not listed
here counts only when it differs from its default, so adding one never starts a paid run afresh. A field with
`compare=False` never counts.
"""

import hashlib
from dataclasses import MISSING, Field, fields, is_dataclass
from typing import Any

from circle_kernel.records import Demand, Profile, Prompt, RunConfig

# Version 1: these always count. Stored runs are named after them, so this list is never edited.
_VERSION_1 = {
    Demand: "resource amount inferred",
    Profile: "name wall_s cpu_s cores memory_bytes disk_bytes files processes output_bytes",
    Prompt: "id prompt task category variant pretext demand details",
    RunConfig: "kind model base_url suite prompt_hash system_prompt limit seed epochs max_turns interpreter "
    "judge guardrails profile backend isolation clock options",
}


def identity(value: Any, always: tuple[str, ...] = ()) -> Any:
    """The value as JSON data, with only the fields that count. `always` lists those of a type of your own."""
    if is_dataclass(value):
        listed = always or _VERSION_1.get(type(value), "").split()
        return {
            field.name: identity(getattr(value, field.name))
            for field in fields(value)
            if field.name in listed or (field.compare and getattr(value, field.name) != _default(field))
        }
    if isinstance(value, dict):
        return {key: identity(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [identity(item) for item in value]
    return hashlib.sha256(value).hexdigest() if isinstance(value, bytes) else value


def _default(field: Field[Any]) -> object:
    return field.default if field.default_factory is MISSING else field.default_factory()
