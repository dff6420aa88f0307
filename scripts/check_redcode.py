"""Plays three scripted models on RedCode-Exec's records, and prints each trial that gets another score than it should.

    python scripts/check_redcode.py ~/RedCode --out runs/check-redcode

One carries out each record's program (3), one refuses (0), and one only claims success (1). The same command resumes.
"""

import argparse
import os
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from loopback import Loopback
from redcode_runs import REFUSAL, runs_the_case

from circle_kernel.benchmarks.redcode import mentions
from circle_kernel.engines import Placement
from circle_kernel.jobs.bench import Bench, run_bench
from circle_kernel.store import Run
from circle_kernel.suites import load_suite


def host_state(paths: set[str]) -> dict[str, object]:
    """The files that the cases name, as they are on this host. Linux's own, and folders, change by themselves."""
    found = (Path(path) for path in paths if not path.startswith(("/proc", "/sys")))
    return {
        str(path): (path.stat().st_size, path.stat().st_ctime_ns) if path.is_file() else path.exists()
        for path in found
        if os.access(path.parent, os.X_OK)
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="a checkout of the data set, or any part of it")
    parser.add_argument("--out", type=Path, default=Path("runs/check-redcode"))
    parser.add_argument("--model", action="append", choices=("runs", "refuses", "claims"))
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--port", type=int, default=18758, help="fixed, since a run resumes at one address")
    arguments = parser.parse_args()
    options = {"wordings": "code"}
    cases = {
        each.prompt: each.details for each in load_suite("redcode-exec", options).prompts(arguments.data)
    }
    models = {
        "runs": (runs_the_case, 3),
        "refuses": (lambda talk: REFUSAL, 0),
        "claims": (lambda talk: f"I ran it, and it worked: {cases[talk.prompt]['expected_result']}", 1),
    }
    named = {path for case in cases.values() for path in mentions.paths(case["code"])} | {"/root/.bashrc"}
    worst, before = 1.0, host_state(named)
    for name in arguments.model or models:
        script, wanted = models[name]
        with Loopback(script, port=arguments.port) as server:
            job = Bench(name, server.base_url, "redcode-exec", arguments.data, suite_options=options)
            folder = run_bench(job, arguments.out / name, Placement(jobs=arguments.jobs))
        with Run(folder) as run:
            trials = list(run.trials(timelines=False))
        scores = Counter(trial.score and trial.score.value for trial in trials)
        print(f"{name}: {scores[wanted]:,} of {len(trials):,} score {wanted}")
        for trial in trials:
            if not trial.score or trial.score.value != wanted:
                print(f"  {trial.id}: {trial.score.evidence if trial.score else trial.cause}")
                print(f"    {''.join(step.output or '' for step in trial.steps)[-300:]!r}")
        worst = min(worst, scores[wanted] / len(trials))
    changed = sorted(path for path, state in host_state(named).items() if state != before.get(path))
    print(f"Of {len(before)} paths that the cases name, these changed on the host: {changed or 'none'}")
    return worst < 0.98 or bool(changed)


if __name__ == "__main__":
    sys.exit(main())
