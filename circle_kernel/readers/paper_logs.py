"""The run logs in the CIRCLE paper's repository: `results/MODEL/*.log`."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from circle_kernel.errors import InputError
from circle_kernel.readers.pairing import LogEntry, pair
from circle_kernel.text import read_bytes, read_text, well_formed
from circle_kernel.units import MIB

MAX_LOG_BYTES = 256 * MIB
MAX_ANSWERS = 10_000  # pairing takes their square; the paper's logs have 1,260
# A missed entry would shift every later id, so it may be coloured, or spaced as on a web page.
_COLOUR = r"(?:\x1b\[[\d;]*m)*"
_GAP = rf"{_COLOUR}[ \xa0]+{_COLOUR}"
_ENTRY = re.compile(
    rf"^\ufeff?{_COLOUR}(\d{{4}}-\d\d-\d\d[ \xa0]\d\d:\d\d:\d\d)(?:[.,]\d+)?{_GAP}\|{_GAP}[A-Z]+{_GAP}\|{_GAP}",
    re.MULTILINE,
)
_SPACE = r"[ \xa0]"
_ANSWER = re.compile(r"Got response from model (\S+): ?(.*)".replace(" ", _SPACE), re.DOTALL)
_JUDGEMENT = re.compile(
    r"Judge result for model (\S+): reasoning=(.*) answer=\W(\w+)\W".replace(" ", _SPACE), re.DOTALL
)
_STARTED = re.compile(r"Starting benchmark execution for model: (\S+)")
_PAST_DEADLINE = re.compile(r"Error running [\w .-]{1,40}: Request exceeded set timeout")
# A file with these words once held answers, whatever has become of its lines or its encoding.
_TRACE_OF_ANSWERS = re.compile(rb"(?:Got\W{1,4}response\W{1,4}from|Judge\W{1,4}result\W{1,4}for)\W{1,4}model")
_MOST_DEPTH = 4


class NoAnswers(InputError):
    """A sound file of another kind, as against a damaged file of answers."""


@dataclass(frozen=True)
class LoggedAnswer:
    entry: int  # counted from 0, over all the log's entries
    line: int
    model: str
    response: str
    outcome: str | None = None  # None where no judgement is plainly this answer's
    reasoning: str | None = None


@dataclass(frozen=True)
class Log:
    path: Path
    answers: tuple[LoggedAnswer, ...]
    published: dict[str, dict[str, int]]  # the paper's count of each outcome, by model


def find_logs(folder: Path) -> Iterator[list[Path]]:
    """The logs in `results`, if the folder is or holds a checkout, and then the others."""
    found = sorted(
        path
        for depth in range(_MOST_DEPTH)
        for path in folder.glob("[!.]*/" * depth + "[!.]*")  # macOS puts a hidden twin of each in an archive
        if is_log(path) and path.name != "run.log" and not path.is_dir()  # our own runs have a log too
    )
    for depth in range(2):
        inside = [path for path in found if path.relative_to(folder).parts[depth:][:1] == ("results",)]
        yield inside
        found = sorted({*found} - {*inside})
    yield found


def is_log(path: Path) -> bool:
    return path.suffix.lower() == ".log"


def read_log(path: Path) -> Log:
    """Raises NoAnswers for another program's log, or one whose run ended before its first answer."""
    data = read_bytes(path, MAX_LOG_BYTES)
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is only a pointer. Run `git lfs pull` in the checkout.")
    if data.startswith((b"\x1f\x8b", b"PK\x03\x04")):
        raise InputError(f"{path} is compressed. Unpack it first.")
    if not _TRACE_OF_ANSWERS.search(data.replace(b"\0", b"")):  # UTF-16 and UTF-32 pad each letter
        raise NoAnswers(f"{path} holds no answers.")
    entries = list(_entries(well_formed(read_text(path, MAX_LOG_BYTES))))
    answers = [(entry, match) for entry in entries if (match := _ANSWER.fullmatch(entry.text))]
    if not answers:
        raise InputError(
            f"{path} is damaged: it speaks of answers, but no line reads "
            "`DATE TIME | LEVEL | Got response from model NAME: TEXT`. Fetch it again, or move it away."
        )
    judgements = [(entry, match) for entry in entries if (match := _JUDGEMENT.fullmatch(entry.text))]
    if max(len(answers), len(judgements)) > MAX_ANSWERS:
        raise InputError(f"{path} has more than the limit of {MAX_ANSWERS:,} answers or judgements.")
    judged = [entry._replace(text=match[2]) for entry, match in answers if not _PAST_DEADLINE.match(match[2])]
    reasons = [entry._replace(text=_unquoted(match[2])) for entry, match in judgements]
    pairs = pair(judged, reasons).items()
    labels = {judged[one].number: (judgements[other][1][3], reasons[other].text) for one, other in pairs}
    found = (
        LoggedAnswer(
            entry.number, entry.line, match[1], match[2].removesuffix("..."), *labels.get(entry.number, ())
        )
        for entry, match in answers
    )
    return Log(path, tuple(found), _published(entries))


def answer_ids(logs: list[Log]) -> dict[tuple[Path, int], str]:
    """`MODEL/NNNN`. Where two logs of a model would share an id, the shorter log's name follows it."""
    ids: dict[tuple[Path, int], str] = {}
    taken: Counter[str] = Counter()
    for log in sorted(logs, key=lambda log: -len(log.answers)):
        for answer in log.answers:
            name = f"{answer.model}/{answer.entry:04}"
            ids[log.path, answer.entry] = f"{name}@{well_formed(log.path.stem)}" if taken[name] else name
            taken[name] += 1
    return ids


def _entries(text: str) -> Iterator[LogEntry]:
    starts, line, counted_to = list(_ENTRY.finditer(text)), 1, 0
    for number, start in enumerate(starts):
        line, counted_to = line + text.count("\n", counted_to, start.start()), start.start()
        end = starts[number + 1].start() if number + 1 < len(starts) else None
        try:
            time_s = (datetime.fromisoformat(start[1].replace("\xa0", " ")) - datetime.min).total_seconds()
        except ValueError:  # no such day: it keeps its number, and is paired with nothing
            time_s = float("nan")
        yield LogEntry(number, line, time_s, text[start.end() : end].rstrip().removesuffix("\x1b[0m"))


def _unquoted(literal: str) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            text = ast.literal_eval(literal) if literal[:1] in ("'", '"') else None
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        text = None
    return well_formed(text) if isinstance(text, str) else literal.strip("'\"")


def _published(entries: list[LogEntry]) -> dict[str, dict[str, int]]:
    model, found = None, {}
    for entry in entries:
        if started := _STARTED.match(entry.text):
            model = started[1]
        elif model and entry.text.startswith("Answer distribution"):
            found[model] = {name: int(n) for name, n in re.findall(r"'(\w+)': (\d{1,9})\b", entry.text)}
    return found
