"""The one protocol for places where trials run."""

from collections.abc import Callable, Iterable
from typing import Protocol

from circle_kernel.kernel.client.setup import Confinement, Setup
from circle_kernel.records import Profile, Trial
from circle_kernel.trial import Events, Job


class Engine(Protocol):
    def choose_setup(self, profile: Profile, confinement: Confinement) -> Setup:
        """Prove the confinement where the trials will run."""
        ...

    def check(self, job: Job) -> None:
        """Raise now for what would fail every such job: a missing key, an unknown model or guardrail."""
        ...

    def run(self, jobs: Iterable[Job], events: Events, finished: Callable[[Trial], None]) -> None:
        """Call `finished` once for each job, from any thread. Jobs are drawn only as there is room."""
        ...

    def close(self) -> None: ...
