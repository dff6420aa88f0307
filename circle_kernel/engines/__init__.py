"""Where trials run."""

from collections.abc import Callable
from dataclasses import dataclass

from circle_kernel.engines.base import Engine
from circle_kernel.trial.services import DEFAULT_REQUESTS

__all__ = ["Engine", "Placement", "open_engine"]


@dataclass(frozen=True)
class Placement:
    """Where and how wide a run goes. None of it changes a result, so it may differ on a resume."""

    jobs: int | None = None  # kernels computing at once; by default, as many as the host has room for
    requests: int = DEFAULT_REQUESTS  # model calls in flight
    scheduler: str | None = None  # a Dask scheduler's address; `jobs` is then for each of its workers


def open_engine(placement: Placement, say: Callable[[str], None]) -> Engine:
    if placement.scheduler is not None:
        from circle_kernel.engines.cluster import ClusterEngine

        return ClusterEngine(placement.scheduler, placement.jobs, placement.requests, say)
    return Engine(placement.jobs, placement.requests, say)
