"""Every kind of recorded answer that `import` takes, from files and folders, as trials without labels."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from circle_kernel.errors import InputError
from circle_kernel.readers.agent_logs.conversations import Conversations
from circle_kernel.readers.agent_logs.files import check_json, read_agent_log, read_conversation_table
from circle_kernel.readers.agent_logs.shape import LogPart
from circle_kernel.readers.agent_logs.tools import Toolbox
from circle_kernel.readers.agent_logs.trials import CallCounts, trial_of
from circle_kernel.readers.answer_rows import answer_in, answer_rows
from circle_kernel.readers.paper_logs import Log, NoAnswers, answer_ids, find_logs, is_log, read_log
from circle_kernel.readers.rows import placed
from circle_kernel.readers.spool import Spool
from circle_kernel.readers.tables import MissingColumn, Row
from circle_kernel.records import Trial
from circle_kernel.text import counted, warn, well_formed

_MOST_WARNINGS = 20
_LOG_NAME = re.compile(r"[^.].*\.(?:jsonl?|ndjson|eval|log)(?:\.[\d_-]+)?$", re.IGNORECASE)
_PACKED = (".gz", ".zip", ".zst", ".bz2", ".xz", ".pb")  # we read none, and they may hold logs


class Recorded:
    """The files are read when it is made, and the first fault is an InputError that names its place."""

    def __init__(
        self, paths: Sequence[str | Path], spool: Spool[LogPart], toolbox: Toolbox | None = None
    ) -> None:
        self.paper_logs: dict[Path, Log] = {}  # by real path, so that each is read once
        self.passed_over: list[Path] = []
        self.conversations = Conversations(spool)
        self.calls = CallCounts()
        self._toolbox = toolbox or Toolbox()
        self._tables: dict[Path, list[Row]] = {}
        self._agent_logs: set[Path] = set()
        for path in map(Path, paths):
            (self._add_folder if path.is_dir() else self._add_file)(path)
        for path in self.passed_over[:_MOST_WARNINGS]:
            warn(
                f"Passed over {path}, which {'is packed' if path.suffix in _PACKED else 'holds no answers'}."
            )
        if more := self.passed_over[_MOST_WARNINGS:]:
            warn(f"Passed over {counted(len(more), 'more file')}.")

    def trials(self, model: str | None) -> Iterator[tuple[str, Trial]]:
        """Each with its place. `model` names who answered, where a file does not say."""
        for path, rows in self._tables.items():
            # The paper calls every file results.csv, in a folder for its run.
            name = (
                model or (path.absolute().parent.name if path.stem.lower() == "results" else "") or path.stem
            )
            for number, row in enumerate(rows, start=1):
                with placed(place := f"{path}, {row.place}"):
                    trial = answer_in(row.cells, name, number, path.parent)
                yield place, trial
        logs = list(self.paper_logs.values())
        ids = answer_ids(logs)
        for log, answer in ((each, answer) for each in logs for answer in each.answers):
            name = ids[log.path, answer.entry]
            cells = {"response": answer.response, "answer": answer.outcome, "reasoning": answer.reasoning}
            with placed(place := f"{log.path}, line {answer.line}"):
                trial = answer_in(
                    cells | {"steps": None}, answer.model, answer.entry, log.path.parent, exact=True
                )
            yield place, replace(trial, id=name, prompt=replace(trial.prompt, id=name))
        uses = Counter[str]()
        for part in self.conversations:
            with placed(part.place):
                trial = trial_of(part, well_formed(model or part.path.stem), self._toolbox, self.calls)
            uses[trial.id] += 1  # a log's id is often the prompt's, which each model and each repeat shares
            yield (
                part.place,
                trial if uses[trial.id] == 1 else replace(trial, id=f"{trial.id}~{uses[trial.id]}"),
            )

    def _add_file(self, path: Path) -> None:
        if self._add_agent_log(path):
            return
        if is_log(path):
            self.paper_logs[path.resolve()] = read_log(path)
            return
        try:
            self._tables[path] = answer_rows(path)
        except MissingColumn as missing:
            try:
                self.conversations.add(read_conversation_table(path))
            except MissingColumn:
                missing.args = (f"{missing} Nor is it an agent's log in a format that we know.",)
                raise missing from None

    def _add_agent_log(self, path: Path) -> bool:
        """Whether it is one."""
        if path.resolve() not in self._agent_logs:
            if (parts := read_agent_log(path)) is None:
                return False
            self._agent_logs.add(path.resolve())
            self.conversations.add(parts)
        return True

    def _add_folder(self, folder: Path) -> None:
        """Every agent's log below it, and the first group of its other files that has answers.

        A damaged file is still an error.
        """
        found, rows = _files_below(folder), sorted(folder.glob("[!.]*.jsonl"))
        logs = {path for path in found if path.suffix not in _PACKED and self._add_agent_log(path)}
        others: list[Path] = []
        for group in (*find_logs(folder), rows):
            files = [path for path in group if path not in logs]
            for path in files:
                try:
                    self._add_file(path)
                except (NoAnswers, MissingColumn):
                    others.append(path)
            if answered := {*files} - {*others}:
                break
        if logs or group is rows:  # the paper's checkout has files of its own
            unread = sorted({path for path in found if path.name != "run.log"} - {*logs, *answered, *others})
            for path in unread:
                if path.suffix not in _PACKED and ".log" not in path.name.lower():
                    check_json(path)  # a log that is damaged at its start shows no format
            others += unread
        if not (answered or logs):
            cause = (
                f"{folder} holds neither the paper's logs, as results/MODEL/*.log, nor JSON Lines of answers"
            )
            cause += ", nor an agent's logs."
            if others:
                rest = f", or in {counted(len(others) - 1, 'other file')}" if others[1:] else ""
                cause += f" There are no answers in {others[0].relative_to(folder)}{rest}."
            raise InputError(cause)
        self.passed_over = [*dict.fromkeys([*self.passed_over, *others])]


def _files_below(top: Path) -> list[Path]:
    """Those that may be logs, such as `a.jsonl.1`. A linked folder is entered once."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error

    found, entered = [], set[str]()
    for folder, folders, names in os.walk(top, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in entered:
            folders.clear()
            continue
        entered.add(real)
        folders[:] = sorted(name for name in folders if name[0] != ".")
        found += [Path(folder, name) for name in names if _LOG_NAME.match(name) or name.endswith(_PACKED)]
    return sorted(found)
