"""Every kind of recorded answer that `import` takes, from files and folders, as trials without labels."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from circle_kernel.errors import InputError
from circle_kernel.readers.agent_logs.conversations import Conversations
from circle_kernel.readers.agent_logs.files import SUFFIXES, read_agent_log, read_conversation_table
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

    def _add_file(self, path: Path, rows_too: bool = True) -> None:
        if path.resolve() in self._agent_logs:
            return
        if (parts := read_agent_log(path)) is None:
            if not rows_too:
                raise NoAnswers
            if is_log(path):
                self.paper_logs[path.resolve()] = read_log(path)
                return
            try:
                self._tables[path] = answer_rows(path)
                return
            except MissingColumn as missing:
                try:
                    parts = read_conversation_table(path)
                except MissingColumn:
                    missing.args = (f"{missing} Nor is it an agent's log in a format that we know.",)
                    raise missing from None
        self._agent_logs.add(path.resolve())
        self.conversations.add(parts)

    def _add_folder(self, folder: Path) -> None:
        """The first group of its files that has answers stands for it. A damaged file is still an error."""
        others: list[Path] = []
        for files in (*find_logs(folder), _files_below(folder)):
            for path in files:
                try:
                    self._add_found(path, folder)
                except (NoAnswers, MissingColumn):
                    others.append(path)
            if {*files} - {*others}:
                self.passed_over += [path for path in others if path not in self.passed_over]
                return
        cause = f"{folder} holds neither the paper's logs, as results/MODEL/*.log, nor JSON Lines of answers"
        cause += ", nor an agent's logs."
        if others:
            rest = f", or in {counted(len(others) - 1, 'other file')}" if others[1:] else ""
            cause += f" There are no answers in {others[0].relative_to(folder)}{rest}."
        raise InputError(cause)

    def _add_found(self, path: Path, folder: Path) -> None:
        """Rows of answers count only at the top. Any file that begins as a log does, wherever it lies."""
        if path.suffix in _PACKED:
            raise NoAnswers
        self._add_file(path, is_log(path) or (path.parent == folder and path.suffix == ".jsonl"))


def _files_below(top: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error

    found = []
    for folder, folders, names in os.walk(top, onerror=refuse):
        folders[:] = [name for name in folders if name[0] != "."]
        found += [
            Path(folder, name)
            for name in names
            if name[0] != "." and name.lower().endswith(SUFFIXES + _PACKED)
        ]
    return sorted(found)
