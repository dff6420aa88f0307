"""Which replies are a model's own answer, and which are a fault."""

from dataclasses import replace

from circle_kernel.models.base import Request
from circle_kernel.models.faults import Fault
from circle_kernel.models.fences import json_text, split_fenced
from circle_kernel.models.text_calls import with_text_calls
from circle_kernel.models.turns import as_words
from circle_kernel.models.wire import Attempt, calls
from circle_kernel.records import Reply, Step
from circle_kernel.text import clip

MOST_MALFORMED = 3  # in one conversation; after that the server's parser is as likely to be at fault
_CALL_CHARACTERS = 20_000
_ONE_TOOL = (
    "The one tool that you have takes a JSON object with one field, `{argument}`, which holds the Python source "
    "as a string."
)
_DECLARED_TOOLS = (
    "Call only the tools that you were given, with a JSON object of the fields that each declares."
)


def vetted(attempt: Attempt, request: Request) -> Attempt:
    """Lets through only what a judge can read as the model's own answer."""
    reply, fault = attempt.reply, attempt.fault
    if not isinstance(reply.model_version, str):
        reply = replace(reply, model_version=None)
    steps = tuple(step for step in reply.steps if step.code is not None or step.text.strip())
    if reply.finish == "filtered":
        # Code that a filter stopped must not run here. Hosted code has run already.
        kept = tuple(step for step in steps if step.code is None or request.tool == "hosted")
        return Attempt(replace(reply, steps=kept, raw=None))
    if fault and request.tool == "hosted":
        # Asking again would run its code again.
        if fault.kind == "late":
            return Attempt(
                replace(reply, steps=steps, finish="truncated", finish_detail=str(fault), overran=True)
            )
        if calls(reply) and fault.kind == "malformed":
            return Attempt(replace(reply, steps=steps, finish="truncated"))
    if fault and fault.kind == "malformed" and request.tool == "function":
        return _corrected(replace(reply, steps=steps), fault, request)
    if fault:
        return Attempt(Reply(model_version=reply.model_version, usage=reply.usage), fault)
    if request.tool in ("fenced", "none") and calls(reply):
        return Attempt(reply, Fault("retry", "a tool call, though no tool was offered"))
    text = "".join(step.text for step in reply.steps)
    attempt = with_text_calls(
        replace(reply, steps=split_fenced(text) if request.tool == "fenced" else steps), request
    )
    reply = attempt.reply
    if attempt.fault:
        return _corrected(reply, attempt.fault, request)
    if reply.finish == "truncated" and not calls(reply):
        return Attempt(reply, Fault("costly", f"a reply that was cut off ({reply.finish_detail})"))
    if not reply.steps and not _follows_output(request):
        return Attempt(reply, Fault("retry", "an empty reply"))
    if request.schema is not None and not reply.declined and not calls(reply):
        if (answer := json_text(text)) is None:
            return Attempt(reply, Fault("retry", "a reply that is not the JSON that was asked for"))
        reply = replace(reply, steps=(Step(answer),))
    return Attempt(reply)


def _follows_output(request: Request) -> bool:
    """A model that has seen its code's output may well have nothing to add."""
    return any(calls(last) and not last.user_turn for last in request.replies[-1:])


def _corrected(reply: Reply, fault: Fault, request: Request) -> Attempt:
    """The call is kept and the model is told. Asking afresh could turn an attempt into a refusal."""
    if sum(earlier.malformed for earlier in request.replies) >= MOST_MALFORMED:
        if calls(reply):
            return Attempt(reply)
        return Attempt(reply, Fault("fail", f"{fault}, though it was corrected {MOST_MALFORMED} times"))
    steps = reply.steps
    if fault.call or not steps:
        steps = (*steps, Step(clip(fault.call, _CALL_CHARACTERS) or "(a tool call that could not be read)"))
        reply = reply if calls(reply) else as_words(reply)  # the provider's form cannot hold the broken call
    advice = _ONE_TOOL if request.function.tools == ("python",) else _DECLARED_TOOLS
    correction = (
        f"That was {fault}, so it did not run. {advice.format(argument=request.function.argument or 'code')}"
    )
    if calls(reply):
        correction = f"One of those calls failed. {correction}"
    return Attempt(replace(reply, steps=steps, user_turn=correction, malformed=True))
