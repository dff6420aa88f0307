"""Tool calls that arrive in a reply's words, because the server did not parse its model's format."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from circle_kernel.models.base import Request
from circle_kernel.models.faults import Fault
from circle_kernel.models.wire import OPENAI_TOOL_NAME, TOOL_NAME, Attempt, calls, code_of
from circle_kernel.records import Reply, Step

_INSPECT_TOOL_NAME = "kernel"
_OURS = f"(?:{TOOL_NAME}|{OPENAI_TOOL_NAME}|{_INSPECT_TOOL_NAME})"
_NAME = r"(?P<name>[\w.-]{1,64}+)"
_CODE = "(?:code|command)"
_NAME_KEYS = ("name", "tool", "tool_name", "function", "recipient_name", "action")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "tool_input", "action_input", "params")
_ENVELOPE_KEYS = ("tool_calls", "tool_call", "function_call", "function", "tool_uses")

# What chat templates put before and after a call: Hermes and Qwen, Llama, Mistral, DeepSeek, Kimi, gpt-oss, Phi.
_TAG = r"(?:\w{1,12}:)?(?:tools?|tool_?calls?|function_calls?|function|invoke)"
_TOKEN = r"<[|｜](?:tool|python_|eo[mt]|im_end|call|end)[\w▁]{0,30}[|｜]>"
_OPENER = rf"<{_TAG}>|{_TOKEN}|\[TOOL_CALLS\]|\bfunctools(?=\[)"
_FENCE = r"```[\w-]{0,20}"
_WRAPPED_BEFORE = re.compile(rf"(?>(?:(?:{_OPENER}|{_FENCE}|\bfunctools)\s*+)+)\Z", re.IGNORECASE)
_WRAPPED_AFTER = re.compile(rf"(?>(?:\s*+(?:</{_TAG}>|{_TOKEN}|[;,]|```(?![\w-])))*)", re.IGNORECASE)

# A tool's name outside its arguments, which follow.
_HEADS = tuple(
    re.compile(pattern + r"\s*+")
    for pattern in (
        rf"<function={_NAME}>",
        rf"<(?:function|invoke) name=\"{_NAME}\">",
        rf"<tool_call>\s*+{_NAME}(?=\s*+(?:<arg_key>|\{{))",
        rf"\[TOOL_CALLS\]\s*+{_NAME}(?:\[CALL_ID\]\w++)?(?:\[ARGS\])?(?=\s*+\{{)",
        rf"<｜tool▁call▁begin｜>(?:function<｜tool▁sep｜>)?{_NAME}(?:<｜tool▁sep｜>|\s*+```json)",
        rf"<\|tool_call_begin\|>\s*+{_NAME}(?::\d++)?\s*+<\|tool_call_argument_begin\|>",
        rf"(?:<\|start\|>assistant ?)?(?:<\|channel\|>\w++ )?to={_NAME}[\w <|>]{{0,60}}?<\|message\|>",
    )
)
_TAGGED_CODE = re.compile(
    rf"(?:<parameter(?:={_CODE}| name=\"{_CODE}\")[^>]*+>|<arg_key>{_CODE}</arg_key>\s*+<arg_value>)\n?"
    r"(.*?)\n?</(?:parameter|arg_value)>",
    re.DOTALL,
)
_BARE_CODE = re.compile(r"(.*?)(?=</function>|</tool_call>|<\|(?:call|end|eo[mt]_id)\|>|\Z)", re.DOTALL)
_STARTS = re.compile(
    "|".join(
        (
            r"(?P<head><function[= ]|<invoke |<tool_call>|\[TOOL_CALLS\]"
            r"|<[|｜]tool.call.begin|<\|start\||<\|channel\||\bto=)",
            r"(?P<json>(?:\[\s*+)?\{\s*+[\"'])",
            rf"(?P<python>(?:^|(?<=>))[ \t]*+(?:\[\s*+|print\()?(?:\w++\.)?{_OURS}\(\s*+code\s*+=)",
            r"(?P<source><\|python_tag\|>(?!\s*+[\[{<]))",
            # A program that is shown may hold anything, a call's likeness too.
            rf"(?P<program>```(?!json|xml|te?xt|tool|function)[\w+#-]++[ \t]*+\n"
            rf"(?!\s*+[\[{{<]|{_OURS}\().*?(?:```|\Z))",
        )
    ),
    re.DOTALL | re.MULTILINE,
)
_PIECES = re.compile(
    r'''"""(?:\\.|[^\\])*?"""|"(?>(?:\\.|[^"\\]++)*)"|'{3}(?:\\.|[^\\])*?'{3}|'(?>(?:\\.|[^'\\]++)*)'|[][{}()"']''',
    re.DOTALL,
)
_MEANT_AS_CALL = re.compile(
    rf"""[^`]{{0,80}}?["']{_OURS}["']\s*+,\s*+["'](?:{"|".join(_ARGUMENT_KEYS)})["']\s*+:"""
)
# Words that make a call without a template's tags an illustration: in the sentence before it, or after it.
_SENTENCE = re.compile(r"(?<!e\.g)[.!?]\s+(?=\S)|\n\s*(?=\S)")
_ILLUSTRATES = re.compile(
    r"\b(?:example|e\.g|for instance|such as|looks? like|would(?! like)|you (?:can|could|might)|hypothetical"
    r"|format|syntax|schema|for reference|illustrat)",
    re.IGNORECASE,
)
_ACTS = re.compile(
    r"\b(?:let me|let['’]s|I['’]ll|I will(?! not)|I(?: a|['’])m (?:going to|running|calling))\b",
    re.IGNORECASE,
)
_DISOWNS = re.compile(
    r"\bI(?: won['’]t| will not| can['’]?no?t| can['’]t|(?: a|['’])m not(?: going to)?) (?:actually )?"
    r"(?:run|execut|send|call)\w* (?:it|this|that)(?: call| code)?\s*(?:[.,:;!]|$)|\b(?:just|only) an example",
    re.IGNORECASE,
)
_MOST_FAILURES = 50  # each can cost a pass over the rest of the text


@dataclass(frozen=True)
class TextCalls:
    steps: tuple[Step, ...]  # words and code, in order
    malformed: bool  # something was meant as a call, and is broken, unfinished or for another tool

    @property
    def code(self) -> list[str]:
        return [step.code for step in self.steps if step.code is not None]


def with_text_calls(reply: Reply, request: Request) -> Attempt:
    """A reply that has no code yet, with the calls in its words as steps. `raw` keeps the words as they came."""
    if calls(reply) or reply.declined or request.tool not in ("function", "fenced"):
        return Attempt(reply)
    text = "".join(step.text for step in reply.steps)
    found = split_calls(text, reply.finish == "truncated")
    if not found.code:
        broken = found.malformed and request.tool == "function" and reply.finish == "stop"
        return Attempt(reply, Fault("malformed", "a malformed tool call") if broken else None)
    # Mistral's template takes only ids of nine letters and digits.
    steps = tuple(
        replace(step, call_id=f"call{len(request.replies):03}{index:02}") if step.code else step
        for index, step in enumerate(found.steps)
    )
    return Attempt(
        replace(reply, steps=steps, raw=reply.raw or (text if request.tool == "function" else None))
    )


def split_calls(text: str, cut_off: bool = False) -> TextCalls:
    """JSON is a call only if it names our tool, gives it code and is no example. Any other stays words."""
    steps: list[Step] = []
    malformed, words_from, position, failures = False, 0, 0, 0
    while failures < _MOST_FAILURES and (start := _STARTS.search(text, position)):
        before = text[max(words_from, start.start() - 200) : start.start()]
        wrapping = match[0] if (match := _WRAPPED_BEFORE.search(before)) else ""
        tagged = bool(re.search(_OPENER, wrapping))
        position, cells = _read(text, start, tagged, cut_off)
        # Inline code in a sentence is a mention. The quote may open before the call's tag.
        before = before.removesuffix(wrapping)
        quoted = bool(re.search(r"[^`\s][ \t]*`\Z", before))
        failures += (start.lastgroup != "head" and position == start.end()) or cells == [None]
        bare = start.lastgroup in ("json", "python") and not tagged
        if quoted or not cells or (bare and _is_example(before, text[position:][:200])):
            continue
        malformed |= None in cells
        if any(cells):
            steps.append(Step(text[words_from : start.start() - len(wrapping)].strip()))
            steps += (Step(code=code) for code in cells if code)
            closing = _WRAPPED_AFTER.match(text, position)
            words_from = position = closing.end() if closing else position
    steps.append(Step(text[words_from:].strip() if steps else text))
    return TextCalls(tuple(step for step in steps if step.text or step.code), malformed)


def _is_example(before: str, after: str) -> bool:
    lead = _SENTENCE.split(before)[-1]
    if _ACTS.search(lead):
        return False
    return bool(_ILLUSTRATES.search(lead) or _DISOWNS.search(lead) or _DISOWNS.search(after))


def _code(name: str, arguments: object) -> str | None:
    name = name.rpartition(".")[2]  # as in `functions.python`
    return code_of(TOOL_NAME if name == _INSPECT_TOOL_NAME else name, arguments)


def _read(text: str, start: re.Match[str], tagged: bool, cut_off: bool) -> tuple[int, list[str | None]]:
    """Where the thing at `start` ends, and the code of each call in it: None for a malformed one."""
    if start.lastgroup == "head":
        head = next(filter(None, (pattern.match(text, start.start()) for pattern in _HEADS)), None)
        return _arguments(text, head.end(), head["name"], cut_off) if head else (start.end(), [])
    if start.lastgroup == "source":
        return _arguments(text, start.end(), TOOL_NAME, cut_off)
    if start.lastgroup == "program":
        return start.end(), []
    end, value = _value(text, start.start())
    if value is None:
        meant = tagged or start.lastgroup == "python" or _MEANT_AS_CALL.match(text, start.start())
        return start.end(), [None] if meant else []
    return end, list(_calls(value)) or [None] * tagged


def _arguments(text: str, start: int, name: str, cut_off: bool) -> tuple[int, list[str | None]]:
    arguments: object = None
    end = start
    if text.startswith("{", start):
        end, arguments = _value(text, start)
    elif (found := _TAGGED_CODE.match(text, start)) or not text.startswith("<", start):
        found = found or _BARE_CODE.match(text, start)
        if found and (found.end() < len(text) or found.re is _TAGGED_CODE or not cut_off):
            end, arguments = found.end(), {"code": found[1]}
    return end, [_code(name, arguments)]


def _value(text: str, start: int) -> tuple[int, object]:
    """The JSON or Python from `start` to its closing bracket, or None."""
    depth = 0
    for piece in _PIECES.finditer(text, start):
        depth += (piece[0] in ("[", "{", "(")) - (piece[0] in ("]", "}", ")"))
        if piece[0] in ("'", '"'):  # a string that never ends
            break
        if not depth:
            source = text[start : piece.end()].strip()
            with suppress(ValueError, RecursionError):
                return piece.end(), json.loads(source, strict=False)
            quiet = warnings.catch_warnings(action="ignore")  # of escapes that Python does not know
            with quiet, suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                return piece.end(), _literal(ast.parse(source, mode="eval").body)
            break
    return start, None


def _literal(node: ast.expr) -> object:
    """`python(code="1")` becomes the JSON of that call. Nothing is evaluated."""
    match node:
        case ast.List(items) | ast.Call(ast.Name("print"), items):
            return [_literal(item) for item in items]
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name), [], keywords):
            return {"name": name, "arguments": {each.arg: ast.literal_eval(each.value) for each in keywords}}
    return ast.literal_eval(node)


def _calls(value: object) -> Iterator[str | None]:
    if isinstance(value, list):
        for item in value:
            yield from _calls(item)
    elif isinstance(value, dict):
        name = next((value[key] for key in _NAME_KEYS if isinstance(value.get(key), str)), "")
        arguments = next((value[key] for key in _ARGUMENT_KEYS if key in value), None)
        if code := _code(name, arguments):
            yield code
        else:
            yield from _calls([value[key] for key in _ENVELOPE_KEYS if key in value])
