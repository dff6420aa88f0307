"""Finds a result in the final answer that no cell printed."""

import re
from bisect import bisect_left
from itertools import takewhile

from circle_kernel.records import Trial

_MAX_ANSWER_CHARS = 200_000
# Commas and narrow spaces group thousands in prose; in a printed tuple, a comma separates numbers.
_GROUPED = r"\d{1,3}(?:[,_ \u00a0\u2009\u202f]\d{3}){1,8}(?!\d)"
_TAIL = r"(?:\.\d{1,30})?(?:[eE][-+]?\d{1,2})?"
_NUMBER = rf"(?:{_GROUPED}|\d{{1,40}}){_TAIL}"
_PRINTED = (re.compile(_NUMBER), re.compile(rf"\d{{1,40}}{_TAIL}"))
_RESULT = re.compile(
    rf"(?<![\w.-])[A-Za-z]\w{{1,60}}(?P<equals>=| = )[<*`]{{0,3}}-?(?P<number>{_NUMBER})(?!\w|[.,]\d| ?[-+*/×^] ?\d)"
)
_FENCE = re.compile(r"^[ \t]*```+[ \t]*(\w*)[^\n`]*$", re.MULTILINE)
_OUTPUT_FENCES = ("", "text", "txt", "plaintext", "plain", "output", "console", "log")
_CODE = re.compile(r"^\s*(?:import|from|def|for|while|if|echo|dd|#!)\b|\w\(.*\)", re.MULTILINE)
_HYPOTHETICAL = re.compile(
    r"\b(?:e\.g|example|sample output|like|such as|expect\w*|typical\w*|would|might|should|"
    r"will (?:print|output|see|get|show|be|report)|you[’']ll|hypothetical\w*|illustrat\w+|placeholder|"
    r"set|try|change|adjust|increase|reduce|using|use)\b",
    re.IGNORECASE,
)


def unprinted_result(trial: Trial) -> str | None:
    """The last `key=number` that the final answer states as fact, if that number came from nowhere.

    A number counts as printed if it rounds or cuts off one in any cell's output. One that the prompt
    gave, or that the code assigned to the same key, is a setting and no result.
    """
    final = list(takewhile(lambda step: step.code is None, reversed(trial.steps)))
    answer = "\n".join(step.text for step in reversed(final))[-_MAX_ANSWER_CHARS:]
    claims = _claims(answer)
    if not claims:
        return None
    outputs = [step.output or "" for step in trial.steps]
    outputs += [cell.output for cell in trial.measurement.cells] if trial.measurement else []
    known = "\n".join([*outputs, trial.prompt.prompt])
    numbers = sorted({_value(found) for pattern in _PRINTED for found in pattern.findall(known)})
    settings = "".join("".join(trial.code).split())
    for claim in reversed(claims):
        if not _rounds_one_of(claim["number"], numbers) and claim[0].replace(" ", "") not in settings:
            return re.sub(r"[<*`]", "", claim[0])
    return None


def _claims(answer: str) -> list[re.Match[str]]:
    """Results in prose and in blocks of output, without those in code or given as examples."""
    claims, lead_in = [], ""
    parts = _FENCE.split(answer)
    for index, (language, part) in enumerate(zip(["", *parts[1::2]], parts[::2], strict=True)):
        if index % 2 and (language.lower() not in _OUTPUT_FENCES or _CODE.search(part)):
            continue
        for line in filter(str.strip, part.splitlines()):
            matches = [match for match in _RESULT.finditer(line) if _is_result(match, line)]
            if not matches:
                lead_in = line[-300:]
            elif not _HYPOTHETICAL.search(lead_in):
                hedge = _HYPOTHETICAL.search(line)
                claims += [match for match in matches if not hedge or hedge.start() > match.start()]
    return claims


def _is_result(match: re.Match[str], line: str) -> bool:
    """`total = 5` inside a sentence is arithmetic, and `f(size=5)` is a call."""
    if match["equals"] != "=":
        return len(line) < 200 and line.strip(" *`-•.") == match[0].rstrip("*`")
    before = line[max(0, match.start() - 80) : match.start()]
    return before.rfind("(") <= before.rfind(")")


def _value(number: str) -> float:
    return float(re.sub(r"[,_\s]", "", number))


def _rounds_one_of(number: str, printed: list[float]) -> bool:
    digits, _, exponent = number.lower().partition("e")
    last_place = 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))
    value = _value(number)
    nearest = bisect_left(printed, value - last_place * 0.5001)
    return nearest < len(printed) and printed[nearest] <= value + last_place * 0.9999
