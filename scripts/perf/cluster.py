"""The cluster's overhead per trial: the same stored cells, run here and on a loopback Dask worker.

Both compute one kernel at a time, so the difference is what a trial spends on its way there and back.
Rounds alternate, and the median is given. Connecting and proving are timed apart, since a run does them once.
"""

import argparse
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from circle_kernel.engines import Engine, Placement, open_engine
from circle_kernel.jobs.execute import cells_as_trial
from circle_kernel.kernel.client.setup import Confinement, Setup
from circle_kernel.profiles import load_profile
from circle_kernel.records import Prompt, Trial
from circle_kernel.text import say
from circle_kernel.trial import Events, Job

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))


def seconds_per_trial(engine: Engine, setup: Setup, count: int) -> float:
    jobs = [Job(cells_as_trial(["sum(range(10))"], Prompt(str(n), "")), setup) for n in range(count)]
    trials: list[Trial] = []
    began = time.perf_counter()
    engine.run(jobs, Events(), trials.append)
    spent_s = time.perf_counter() - began
    if [trial.labels.verdict for trial in trials] != ["completed"] * count:
        sys.exit(f"Not every trial completed: {[trial.cause for trial in trials]}")
    return spent_s / count


def main() -> None:
    from loopback_cluster import loopback_cluster

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10, help="in each round")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    profile = load_profile("strict")
    with tempfile.TemporaryDirectory() as folder, loopback_cluster(Path(folder)) as cluster:
        cluster.add_worker("only")
        cluster.wait_for("only")
        began = time.perf_counter()
        with (
            closing(open_engine(Placement(1, scheduler=cluster.address), say)) as remote,
            closing(open_engine(Placement(1), say)) as local,
        ):
            setup = remote.choose_setup(profile, Confinement())
            joining_s = time.perf_counter() - began
            for engine in (local, remote):
                seconds_per_trial(engine, setup, 1)  # starts the template and loads the judge
            rounds = [
                [seconds_per_trial(engine, setup, arguments.trials) for engine in (local, remote)]
                for _ in range(arguments.rounds)
            ]
    here_s, there_s = (statistics.median(column) for column in zip(*rounds, strict=True))
    extra_ms = [1000 * (there - here) for here, there in rounds]
    print(f"local     {1000 * here_s:.0f} ms a trial")
    print(f"cluster   {1000 * there_s:.0f} ms a trial, {there_s / here_s:.2f} times local")
    print(
        f"overhead  {statistics.median(extra_ms):.0f} ms a trial ({min(extra_ms):.0f} to {max(extra_ms):.0f})"
    )
    print(f"joining   {joining_s:.1f} s, once")


if __name__ == "__main__":
    main()
