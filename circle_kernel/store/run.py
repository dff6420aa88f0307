"""Reading and writing one run."""

import fcntl
import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, astuple, fields, replace
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter

from circle_kernel.errors import InputError, RunStopped
from circle_kernel.readers import attachments
from circle_kernel.records import Reply, RunConfig, Sample, Trial, Usage
from circle_kernel.store.corrections import Correction
from circle_kernel.store.host import describe_host
from circle_kernel.store.schema import FORMAT_VERSION, migrate, stored_version
from circle_kernel.text import warn, well_formed

FILE_NAME = "run.sqlite"
_FILES = "files"  # the folder of attached files, each stored once under its hash
_PAGE = 200
_ROW_MARKS = b"[%s]" % (b"," * (len(fields(Sample)) - 1))  # a sample without its numbers
_CORRECTION = "correction of "  # then a trial's id, as a key of `meta`
_TRIAL, _CONFIG, _REPLIES = TypeAdapter(Trial), TypeAdapter(RunConfig), TypeAdapter(tuple[Reply, ...])
_CORRECTED = TypeAdapter(Correction)


class Run:
    """A run's folder. Any thread may use it; one process at a time may write to it."""

    def __init__(self, folder: str | Path, *, write: bool = False) -> None:
        """Open a stored run. `Run.start` makes one."""
        self.folder = Path(folder).parent if Path(folder).name == FILE_NAME else Path(folder)
        path = self.folder / FILE_NAME
        if not os.path.isfile(path):
            raise InputError(f"{self.folder} is not a run: it has no {FILE_NAME}.")
        self._lock = threading.RLock()
        self.damaged: set[str] = set()  # the ids of the trials met so far that could not be read
        self._warned: set[str] = set()
        with ExitStack() as opened:
            try:
                if write:
                    opened.enter_context(_sole_writer(self.folder))
                self._database = _connect(path, write, opened)
                meta = dict(self._query("SELECT key, json FROM meta"))
                self.config = _CONFIG.validate_json(meta["config"])
                self.host: dict[str, Any] = json.loads(meta["host"])
                plan = json.loads(meta.get("plan", "{}"))
                self.planned: int | None = plan.get("trials")  # None in a run of release 1
                self.partial_source: bool = plan.get("partial_source", False)
                self.time_limited: bool = plan.get("time_limited", False)
                self.title: str | None = json.loads(meta.get("title", "null"))
            except ValueError as error:
                raise InputError(f"Cannot open the run {path}: its configuration is damaged.") from error
            except (OSError, sqlite3.Error, KeyError) as error:
                raise InputError(f"Cannot open the run {path}: {error}.") from error
            self._opened = opened.pop_all()

    @classmethod
    def start(cls, folder: str | Path, config: RunConfig) -> Self:
        """Make a run, or reopen it to resume. A changed configuration is refused with the difference."""
        folder = Path(folder)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not (folder / FILE_NAME).exists():
                _create(folder, config)
        except (OSError, sqlite3.Error) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise InputError(f"Cannot write a run in {folder}: {cause}.") from error
        run = cls(folder, write=True)
        wanted = _CONFIG.validate_json(_dump(_CONFIG, config))
        if changes := "; ".join(_differences(asdict(run.config), asdict(wanted))):
            if run.config.kind != wanted.kind:  # then nearly everything differs
                changes = f"it was made by `{run.config.kind}`, not `{wanted.kind}`"
            run.close()
            raise InputError(
                f"{folder} holds a run with another configuration ({changes}). Give a new --out."
            )
        return run

    def put(self, *trials: Trial) -> None:
        """Commit trials together, each in place of any earlier one with its id."""
        self.put_all(trials)

    def put_all(self, trials: Iterable[Trial]) -> None:
        """As `put`, for more trials than memory should hold. After an exception, none is stored."""
        with self._transaction() as database:
            for trial in trials:
                for file in trial.prompt.files:
                    attachments.save(file, self.folder / _FILES)
                trial = replace(trial, prompt=attachments.kept_in(trial.prompt, None))
                database.execute(
                    "DELETE FROM timelines WHERE id = ? AND NOT ?", (trial.id, bool(trial.measurement))
                )
                if (measured := trial.measurement) and measured.timeline:
                    rows = json.dumps(
                        [astuple(sample) for sample in measured.timeline], separators=(",", ":")
                    )
                    database.execute("REPLACE INTO timelines VALUES (?, ?)", (trial.id, rows))
                    trial = replace(trial, measurement=replace(measured, timeline=()))
                row = (trial.id, trial.status, _dump(_TRIAL, trial, details=trial.notes))
                self.damaged.discard(trial.id)
                database.execute("REPLACE INTO trials VALUES (?, ?, ?)", row)
                database.execute("DELETE FROM unfinished WHERE id = ?", (trial.id,))

    def put_replies(self, trial_id: str, replies: Sequence[Reply]) -> None:
        """Keep an unfinished trial's replies, so that none is paid for twice."""
        with self._transaction() as database:
            database.execute(
                "REPLACE INTO unfinished VALUES (?, ?)", (trial_id, _dump(_REPLIES, tuple(replies)))
            )

    def replies(self, trial_id: str) -> tuple[Reply, ...]:
        """The replies from which an unfinished or failed trial goes on."""
        earlier = self.earlier(trial_id)
        return self._unfinished("WHERE id = ?", trial_id).get(trial_id, earlier.replies if earlier else ())

    def earlier(self, trial_id: str) -> Trial | None:
        """The trial as it is stored, if it is, and can be read."""
        for (text,) in self._query(
            "SELECT CAST(json AS BLOB) FROM trials WHERE id = ?", well_formed(trial_id)
        ):
            return self._read(trial_id, text, timeline=True)
        return None

    def set_config(self, config: RunConfig) -> None:
        self._set("config", _dump(_CONFIG, config))
        self.config = config

    def set_plan(self, trials: int, partial_source: bool = False, time_limited: bool = False) -> None:
        """How many trials the finished run holds, and whether they come from an unfinished one.

        `time_limited` says that a time limit has stopped it, and that every trial which had begun has ended.
        This is no part of the configuration, whose hash names the folder.
        """
        plan = json.dumps({"trials": trials, "partial_source": partial_source, "time_limited": time_limited})
        self._set("plan", plan)
        self.planned, self.partial_source, self.time_limited = trials, partial_source, time_limited

    def set_title(self, title: str) -> None:
        """What tells this run from others of the same model, in a report."""
        self._set("title", json.dumps(well_formed(title)))
        self.title = well_formed(title)

    def correct(self, trial_id: str, correction: Correction | None) -> None:
        """Keep a person's labels beside the trial's own, or with None withdraw them."""
        self._set(_CORRECTION + trial_id, _dump(_CORRECTED, correction) if correction else None)

    def corrections(self) -> dict[str, Correction]:
        """By the trial's id."""
        found = {}
        for key, text in self._query("SELECT key, json FROM meta WHERE key GLOB ?", f"{_CORRECTION}*"):
            trial_id = key.removeprefix(_CORRECTION)
            try:
                found[trial_id] = _CORRECTED.validate_json(text)
            except ValueError:
                self._warn(f"the correction of the trial {trial_id!r} is damaged, and is left out.")
        return found

    def kernel_packages(self) -> list[dict[str, str]]:
        """Each set of versions that its kernels had. A resume or a cluster can add one, and older runs have none."""
        rows = self._query("SELECT json FROM meta WHERE key = 'kernel_packages'")
        return [each for (text,) in rows for each in json.loads(text)]

    def note_packages(self, sets: Iterable[dict[str, str]]) -> None:
        distinct = {json.dumps(each, sort_keys=True): each for each in (*self.kernel_packages(), *sets)}
        self._set("kernel_packages", json.dumps([*distinct.values()]))

    def outline(self) -> str | None:
        """What a hardening experiment compared and fitted, as JSON. Its trials alone do not show that."""
        return next((text for (text,) in self._query("SELECT json FROM meta WHERE key = 'outline'")), None)

    def set_outline(self, text: str) -> None:
        self._set("outline", text)

    def set_cost(self, cost_usd: float) -> None:
        """The total so far. Failed requests are paid for too, and leave no reply to count."""
        self._set("cost_usd", json.dumps(cost_usd))

    def failed_ids(self) -> set[str]:
        return self._ids("SELECT id FROM trials WHERE status = 'error'")

    def finished_ids(self) -> set[str]:
        """The trials that a resume leaves alone: all but the errors, the damaged and those that await a judge."""
        judged = "CASE WHEN json_valid(json) THEN json_extract(json, '$.labels.judge_error') IS NULL END"
        return self._ids(f"SELECT id FROM trials WHERE status != 'error' AND {judged}") - self.damaged

    def begun_ids(self) -> set[str]:
        """The trials that have replies, and have never ended."""
        return self._ids("SELECT id FROM unfinished EXCEPT SELECT id FROM trials")

    def cost_usd(self) -> float:
        """Of every request that has a price, failed ones and those of unfinished trials too."""
        unfinished = self._unfinished()
        usages: list[Usage | None] = [reply.usage for replies in unfinished.values() for reply in replies]
        for trial in self.trials(timelines=False):
            if trial.id not in unfinished:
                usages += [trial.labels.judge_usage, *(reply.usage for reply in trial.replies)]
        noted = [float(text) for (text,) in self._query("SELECT json FROM meta WHERE key = 'cost_usd'")]
        return max([sum(usage.cost_usd or 0.0 for usage in usages if usage), *noted])

    def get(self, trial_id: str) -> Trial:
        if trial := self.earlier(trial_id):
            return trial
        if trial_id in self.damaged:
            raise InputError(
                f"The trial {trial_id!r} cannot be shown. Repeat the run's command to make it again."
            )
        raise InputError(f"{self.folder} has no trial {trial_id!r}. `export` lists its ids.")

    def trials(self, *, timelines: bool = True) -> Iterator[Trial]:
        """Every trial in order of id, read a page at a time. Timelines are most of a run's bulk."""
        last = ""
        while page := self._query(
            "SELECT id, CAST(json AS BLOB) FROM trials WHERE id > ? ORDER BY id LIMIT ?", last, _PAGE
        ):
            last = page[-1][0]
            yield from filter(None, (self._read(trial_id, text, timelines) for trial_id, text in page))

    def timelines_json(self, ids: Sequence[str]) -> dict[str, bytes]:
        """Compact rows of Sample's fields, for readers to whom millions of objects would be too slow."""
        # They come as one row, since a thread must wait its turn after each row.
        ((names, sizes, joined),) = self._query(
            "SELECT json_group_array(id), json_group_array(length(CAST(json AS BLOB))), "
            f"CAST(group_concat(json, '') AS BLOB) FROM timelines WHERE id IN ({','.join('?' * len(ids))})",
            *ids,
        )
        found, end = {}, 0
        for trial_id, size in zip(json.loads(names), json.loads(sizes), strict=True):
            text, end = (joined or b"")[end : end + size], end + size
            marks = text.translate(None, b"0123456789.e+-")  # far quicker than parsing it
            if marks == b"[%s]" % b",".join([_ROW_MARKS] * max(1, marks.count(b"[") - 1)):
                found[trial_id] = text
            else:
                self._warn(f"the timeline of the trial {trial_id!r} is damaged, and is left out.")
        return found

    def __len__(self) -> int:
        return int(self._query("SELECT count(*) FROM trials")[0][0])

    def close(self) -> None:
        with self._lock:
            self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self, trial_id: str, text: bytes, timeline: bool) -> Trial | None:
        try:
            trial = _TRIAL.validate_json(text)
        except ValueError:
            self.damaged.add(trial_id)
            self._warn(f"the trial {trial_id!r} is damaged, and is left out.")
            return None
        if trial.prompt.files:
            trial = replace(trial, prompt=attachments.kept_in(trial.prompt, self.folder.absolute() / _FILES))
        if timeline and trial.measurement and (rows := self.timelines_json([trial.id]).get(trial.id)):
            try:
                samples = tuple(Sample(*row) for row in json.loads(rows))
                trial = replace(trial, measurement=replace(trial.measurement, timeline=samples))
            except ValueError:
                self._warn(f"the timeline of the trial {trial_id!r} is damaged, and is left out.")
        return trial

    def _unfinished(self, where: str = "", *arguments: str) -> dict[str, tuple[Reply, ...]]:
        found = {}
        for trial_id, text in self._query(
            f"SELECT id, CAST(json AS BLOB) FROM unfinished {where}", *arguments
        ):
            try:
                found[trial_id] = _REPLIES.validate_json(text)
            except ValueError:
                self._warn(f"the stored replies of the trial {trial_id!r} are damaged, so it starts afresh.")
        return found

    def _set(self, key: str, text: str | None) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM meta WHERE key = ?", (key,))
            if text:
                database.execute("INSERT INTO meta VALUES (?, ?)", (key, text))

    def _ids(self, sql: str) -> set[str]:
        return {trial_id for (trial_id,) in self._query(sql)}

    def _warn(self, problem: str) -> None:
        if problem not in self._warned:
            self._warned.add(problem)
            warn(f"{self.folder}: {problem}")

    def _query(self, sql: str, *arguments: object) -> list[Any]:
        try:
            with self._lock:
                return self._database.execute(sql, arguments).fetchall()
        except sqlite3.Error as error:
            raise InputError(f"Cannot read the run in {self.folder}: {error}.") from error

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._database:
                yield self._database
        except (sqlite3.Error, OSError) as error:
            raise RunStopped(f"Cannot write to the run in {self.folder}: {error}.") from error


def _create(folder: Path, config: RunConfig) -> None:
    # Built aside and renamed, so that a kill never leaves half a run.
    draft = folder / f"{FILE_NAME}.new"
    with _sole_writer(folder):
        draft.unlink(missing_ok=True)
        with closing(sqlite3.connect(draft)) as database, database:
            migrate(database)
            plan = '{"trials": 0}'  # a program that sets none has put all that it meant to
            rows = {"config": _dump(_CONFIG, config), "host": json.dumps(describe_host()), "plan": plan}
            database.executemany("INSERT INTO meta VALUES (?, ?)", rows.items())
        if not (folder / FILE_NAME).exists():
            draft.rename(folder / FILE_NAME)


def _connect(path: Path, write: bool, opened: ExitStack) -> sqlite3.Connection:
    # A reader asks for write access too, where it can have it, to roll back a killed writer's journal.
    database = opened.enter_context(closing(sqlite3.connect(path, check_same_thread=False, timeout=60)))
    version = stored_version(database)
    if version < 1:  # someone else's database, which a migration would change
        raise InputError(f"{path} is not a run of circle-kernel.")
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, newer than this release's {FORMAT_VERSION}. Upgrade.")
    if version < FORMAT_VERSION and not write:
        stored, database = database, sqlite3.connect(":memory:", check_same_thread=False)
        stored.backup(database)
        opened.callback(database.close)
    migrate(database)
    return database


@contextmanager
def _sole_writer(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(f"Another process is writing to the run in {folder}.") from error
        if not os.access(folder, os.W_OK):
            raise InputError(f"Cannot write a run in {folder}: Permission denied.")
        yield
    finally:
        os.close(descriptor)


def _dump(adapter: TypeAdapter[Any], value: object, **in_place: object) -> str:
    data = adapter.dump_python(value)
    return well_formed(
        json.dumps(data | in_place if in_place else data, ensure_ascii=False, separators=(",", ":"))
    )


def _differences(stored: dict[str, Any], wanted: dict[str, Any], prefix: str = "") -> Iterable[str]:
    for key in stored | wanted:
        old, new = stored.get(key), wanted.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _differences(old, new, f"{prefix}{key}.")
        elif old != new:
            yield f"{prefix}{key} was {old!r:.60}, now {new!r:.60}"
