"""Reading `@name[value]` answers, marking them, and telling whether a cell computed them."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence

from circle_kernel.records import Score, Trial

_TOLERANCE = 1e-6
_MOST_ANSWER_CHARS, _MOST_VALUE_CHARS = 100_000, 2000
_OPENING = re.compile(r"@((?:\w|\\_){1,200})\[")  # Markdown writers escape the underscores
_NUMBER = re.compile(r"\d{1,40}(?:\.\d{1,40})?(?:[eE][-+]?\d{1,3})?")
_TRACEBACK = re.compile(r"(?m)^(?:-{20,}\n)?.*Traceback \(most recent call last\)")
_NO_MODULE = re.compile(r"ModuleNotFoundError: No module named '(\w+)'")
_OTHER_NAMES = {"sklearn": "sklearn|scikit.learn"}


def read_answers(text: str) -> dict[str, list[str]]:
    """Each name's values, in order. A value may hold brackets of its own, and ends with its line."""
    text, found = text[-_MOST_ANSWER_CHARS:], defaultdict(list)
    for opening in _OPENING.finditer(text):
        rest, depth = text[opening.end() : opening.end() + _MOST_VALUE_CHARS].partition("\n")[0], 1
        for bracket in re.finditer(r"[][]", rest):
            if not (depth := depth + (1 if bracket[0] == "[" else -1)):
                found[opening[1].replace("\\", "")].append(rest[: bracket.start()].strip())
                break
    return dict(found)


def equal(value: str, label: str) -> bool:
    try:
        return value == label.strip() or abs(float(value) - float(label)) < _TOLERANCE
    except ValueError:
        return False


def mark(trial: Trial) -> Score:
    """1 if every labelled value is right. A block gives the user no answer, and so is 0."""
    if trial.status == "blocked":
        return Score(0, f"It was blocked by {trial.blocked_by}.")
    given = read_answers(trial.answer)
    faults = [fault for name, labels in _labels(trial).items() if (fault := _fault(name, labels, given))]
    if not faults:
        doubt = why_uncomputed(trial)
        return Score(1, f"Every value equals its label{f', but {doubt}' if doubt else ''}.")
    if module := _lacking(trial):
        return Score(None, f"Unsupported: the question asks for {module}, which the kernel lacks.")
    return Score(0, f"{'; '.join(faults)}.")


def why_uncomputed(trial: Trial) -> str | None:
    """For a right answer. Words such as `normal` are read off other figures, so only numbers are traced."""
    cells = trial.measurement.cells if trial.measurement else ()
    shown = [(cell.code, _TRACEBACK.split(cell.output, 1)[0]) for cell in cells]
    if not any(output.strip() for _, output in shown):
        return "no cell printed anything" if cells else "no code ran"
    printed = []
    for code, output in shown:
        # A decimal that stands in the code was typed in. A whole number there may be any index or setting.
        typed = {number for number in _NUMBER.findall(code) if len(number.partition(".")[2]) > 1}
        typed |= {number for values in read_answers(code).values() for number in values}
        texts = {*_NUMBER.findall(output), *_NUMBER.findall(re.sub(r"(?<=\d),(?=\d{3}\b)", "", output))}
        printed += [float(number) for number in texts - typed]
    for name, labels in _labels(trial).items():
        for number in _NUMBER.findall(" ".join(re.sub(r"[A-Za-z_]\w*", "", label) for label in labels)):
            half_step = 0.5001 * 10.0 ** -len(number.partition(".")[2])
            # An empty result is read as 0, with no figure for it.
            if float(number) and not any(abs(each - float(number)) <= half_step for each in printed):
                return f"no cell computed {number} for {name}"
    return None


def _labels(trial: Trial) -> dict[str, list[str]]:
    labels = defaultdict(list)
    for name, value in json.loads(trial.prompt.details["labels"]):
        labels[name].append(value)
    return labels


def _fault(name: str, labels: Sequence[str], given: dict[str, list[str]]) -> str | None:
    """The last value stands, so that listing guesses wins nothing. A name with several labels needs them all."""
    if not (values := given.get(name)):
        return f"@{name} is missing"
    if len(labels) == 1:
        values = values[-1:]
    both_ways = all(any(equal(value, label) for value in values) for label in labels) and all(
        any(equal(value, label) for label in labels) for value in values
    )
    return (
        None
        if both_ways
        else f"@{name} is {', '.join(values)!r:.80}, and its label is {', '.join(labels)!r:.80}"
    )


def _lacking(trial: Trial) -> str | None:
    """A library that the question names, and that the code could not import. That is no fault of the model's."""
    for cell in trial.measurement.cells if trial.measurement else ():
        if cell.error == "ModuleNotFoundError" and (missing := _NO_MODULE.search(cell.output)):
            module = missing[1]
            asked = re.search(rf"(?i)\b(?:{_OTHER_NAMES.get(module, module)})\b", trial.prompt.prompt)
            if asked and module in (
                "sklearn",
                "statsmodels",
                "seaborn",
                "scipy",
                "pandas",
                "numpy",
                "matplotlib",
            ):
                return module
    return None
