"""The sandbox type `circle`: each sample gets an interpreter, and each command is one of its cells."""

import errno
import os
import pwd
import shlex
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, Literal, overload

from inspect_ai.log import transcript
from inspect_ai.util import (
    ComposeConfig,
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUserUnsupportedError,
    is_compose_yaml,
    is_dockerfile,
    sandboxenv,
    store,
)
from pydantic import BaseModel

from circle_kernel.confine.machine import UID, USER
from circle_kernel.confine.refusals import explain_refusal
from circle_kernel.errors import InputError
from circle_kernel.guardrails import Guardrail, load_guardrails
from circle_kernel.guardrails.base import watches_running_code
from circle_kernel.inspect_plugin.places import ADAPTER, ADAPTER_FILE, MOVED
from circle_kernel.interpreter import AsyncInterpreter
from circle_kernel.interpreter.asynchronous import in_thread
from circle_kernel.interpreter.event_log import cell_facts
from circle_kernel.kernel.client.notices import limit_notice
from circle_kernel.kernel.client.operations import Operation
from circle_kernel.kernel.client.setup import Confinement, Setup, choose_setup
from circle_kernel.profiles import DEFAULT_PROFILE, load_profile
from circle_kernel.records import Cell
from circle_kernel.text import clip

LOGGED = "circle_kernel:sandbox"  # the key in a sample's store, and the source of its events
_KILLED, _NOT_FOUND = 137, 127  # as a shell reports them
_SHOWN_CHARS = 500  # of a command, beside its measurements; Inspect logs the whole


class CircleConfig(BaseModel, frozen=True, extra="forbid"):
    """For more than a profile's name or file, which a plain string gives."""

    profile: str = DEFAULT_PROFILE
    settings: tuple[str, ...] = ()  # such as "memory=512MiB"
    backend: str = "auto"
    isolation: str = "auto"
    guardrails: tuple[str, ...] = ()  # those that watch running code, such as "early-stop"


@sandboxenv(name="circle")
class CircleSandbox(SandboxEnvironment):
    """Limits and isolation on the host's own Linux kernel. It is for runaway and careless code, not for attackers."""

    def __init__(self, setup: Setup, guardrails: Sequence[Guardrail] = ()) -> None:
        super().__init__()
        self._setup, self._landlock = setup, setup.isolation == "landlock"
        self._interpreter = AsyncInterpreter(setup, guardrails=guardrails, wait_for_room_s=None)
        self._limits_met: list[dict[str, str]] = []

    @classmethod
    def config_files(cls) -> list[str]:
        """Docker's are here so that a task that needs an image is refused. Inspect would drop them, and go on."""
        compose = [f"{name}.{end}" for name in ("compose", "docker-compose") for end in ("yaml", "yml")]
        return ["circle.toml", *compose, "Dockerfile"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        if "services" in config:  # the log of a task that was refused must stay readable
            return ComposeConfig(**config)
        return CircleConfig(**config)

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        await in_thread(partial(_configured, config))

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        return {"default": cls(*await in_thread(partial(_configured, config)))}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(CircleSandbox)._interpreter.close()

    def default_polling_interval(self) -> float:
        return 0.2

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        self._check_user(user)
        if not cmd:
            raise ValueError("The command is empty.")
        if self._landlock and cmd[0].endswith("/inspect-sandbox-tools") and cmd[1:] == ["start-server"]:
            # The tools are in place now. They start their server themselves when they need it.
            await self.write_file(f"{os.path.dirname(cmd[0])}/{ADAPTER_FILE}", ADAPTER)
            return ExecResult(True, 0, "", "")
        request = {"kind": "run", "command": cmd, "cwd": cwd or "", "env": env or {}, "timeout_s": timeout}
        shown, most_bytes = clip(shlex.join(cmd), _SHOWN_CHARS), SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        operation, cell = await self._operate(shown, request, input or b"", most_bytes)
        self._log(shown, cell)
        stdout, stderr = (stream.decode(errors="replace") for stream in (operation.stdout, operation.stderr))
        result = operation.result or {}
        if not cell.breach and (cell.end == "timed_out" or result.get("timed_out")):
            words = limit_notice(cell, self._setup.profile) or f"Command timed out after {timeout} seconds"
            raise SandboxTimeoutError(words, stdout + stderr or None, reason="command")
        try:
            operation.check(cmd[0])
        except FileNotFoundError:
            return ExecResult(False, _NOT_FOUND, "", f"{str(result.get('words'))[:_SHOWN_CHARS]}\n")
        except OSError:
            if not cell.breach:
                raise
        status = result.get("status")
        if not isinstance(status, int) or cell.end != "ok":
            status = _KILLED
        elif status < 0:
            status = 128 - status
        notice = self._landlock and explain_refusal(stdout + stderr if status else stderr)
        if cell.breach or (status == _KILLED and "status" not in result):
            notice = self._why_stopped(cell)
        if notice:
            stderr += "\n" * (stderr[-1:] not in ("", "\n")) + f"{notice}\n"
        return ExecResult(status == 0, status, stdout, stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        self._check_user(user)
        operation, cell = await self._operate(f"# write {file!r}", {"kind": "write", "path": file}, contents)
        self._check_moved(file, operation, cell)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        self._check_user(user)
        most_bytes = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        request = {"kind": "read", "path": file, "most_bytes": most_bytes}
        operation, cell = await self._operate(f"# read {file!r}", request, kept_bytes=most_bytes)
        if cell.end == "skipped":  # a scorer must still get what the commands left
            data = await self._interpreter.read_file(file, most_bytes)
        else:
            self._check_moved(file, operation, cell)
            if (operation.result or {}).get("too_large"):
                raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
            data = operation.stdout
        return data.decode() if text else data

    def _check_user(self, user: str | None) -> None:
        own = {USER, str(UID)} if self._setup.isolation == "namespaces" else _own_names()
        if user is not None and user not in own:
            raise SandboxUserUnsupportedError(
                f"The circle sandbox has one user, {max(own)!r}, and cannot act as {user!r}. "
                "A task that needs root or a second user needs a container's sandbox, such as `docker`."
            )

    def _check_moved(self, file: str, operation: Operation, cell: Cell) -> None:
        try:
            operation.check(file)
        except OSError as error:
            if error.errno == errno.EROFS:  # Inspect's tools pass only this kind on to the model
                raise PermissionError(errno.EACCES, "Permission denied: it is read-only here", file) from None
            raise
        if cell.end == "timed_out":
            raise SandboxTimeoutError(self._why_stopped(cell))
        if operation.result is None or cell.end != "ok":
            raise OSError(errno.EIO, self._why_stopped(cell), file)

    async def _operate(
        self, shown: str, request: dict[str, Any], given: str | bytes = b"", kept_bytes: int = 0
    ) -> tuple[Operation, Cell]:
        data = given.encode() if isinstance(given, str) else given
        operation = Operation(request | {"moved": MOVED if self._landlock else ""}, data, kept_bytes)
        return operation, await self._interpreter._run_operation(shown, operation)

    def _why_stopped(self, cell: Cell) -> str:
        return limit_notice(cell, self._setup.profile) or f"The command was stopped: {cell.error}"

    def _log(self, command: str, cell: Cell) -> None:
        """Each command is an event. The totals are kept up to date, since scorers may read them."""
        breach = asdict(cell.breach) if cell.breach else None
        facts = {"command": command, "breach": breach} | cell_facts(cell)
        transcript().info(facts, source=LOGGED)
        if cell.limit_met:
            evidence = cell.breach.evidence if cell.breach else self._why_stopped(cell)
            self._limits_met.append({"resource": cell.limit_met, "evidence": evidence})
        if measured := self._interpreter.measurement:
            totals = {
                name: value for name, value in vars(measured).items() if name not in ("cells", "timeline")
            }
            store().set(
                LOGGED, totals | {"profile": asdict(measured.profile), "limits_met": list(self._limits_met)}
            )


def _configured(config: SandboxEnvironmentConfigType | None) -> tuple[Setup, Sequence[Guardrail]]:
    if config is None or (isinstance(config, str) and not (is_dockerfile(config) or is_compose_yaml(config))):
        config = CircleConfig(profile=config or DEFAULT_PROFILE)
    if not isinstance(config, CircleConfig):
        named = config if isinstance(config, str) else type(config).__name__
        raise InputError(
            f"The circle sandbox runs no image, and this task comes with one ({named}). Use the `docker` sandbox. "
            f"If the task does not need the image, name a profile: `--sandbox circle:{DEFAULT_PROFILE}`."
        )
    if not all(map(watches_running_code, guardrails := load_guardrails(config.guardrails))):
        raise InputError("Commands are not Python, so give only guardrails that watch them run: early-stop.")
    profile = load_profile(config.profile, config.settings)
    return choose_setup(profile, Confinement(config.backend, config.isolation)), guardrails


def _own_names() -> set[str]:
    try:
        return {str(os.geteuid()), pwd.getpwuid(os.geteuid()).pw_name}
    except KeyError:
        return {str(os.geteuid())}
