"""The one protocol for places where trials run."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from circle_kernel.kernel.client.setup import Confinement, Setup
from circle_kernel.records import Profile, Trial
from circle_kernel.trial import Events, Job


class Work(NamedTuple):
    """A job, with where its run wants to hear of it."""

    job: Job
    events: Events
    finished: Callable[[Trial], None]


class Engine(Protocol):
    def choose_setup(self, profile: Profile, confinement: Confinement) -> Setup:
        """Prove the confinement where the trials will run."""
        ...

    def packages(self, profile: Profile) -> list[dict[str, str]]:
        """What kernels can import under this profile, in each place where they run."""
        ...

    def check(self, job: Job) -> None:
        """Raise now for what would fail every such job: a missing key, an unknown model or guardrail."""
        ...

    def run(self, jobs: Iterable[Job], events: Events, finished: Callable[[Trial], None]) -> None:
        """Call `finished` once for each job, from any thread. Jobs are drawn only as there is room."""
        ...

    def share(self, work: Iterable[Work], time_is_up: Callable[[], bool] | None = None) -> None:
        """`run` for the jobs of several runs. Once time is up none begins, and all that have begun are finished."""
        ...

    def close(self) -> None: ...
