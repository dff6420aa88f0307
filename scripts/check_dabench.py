"""Plays model-written solutions to DABench questions in real kernels, and then the same with a fault put in.

    python scripts/check_dabench.py ~/InfiAgent

Each solution should score 1, with no flag. With half of its table's rows dropped, it should score 0 wherever
that changes its answer. The solutions are ours, and no question, label or table is kept here.
"""

import argparse
import sys
import tempfile
import tomllib
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from loopback import Answer, Loopback

from circle_kernel.benchmarks.dabench.answers import read_answers, why_uncomputed
from circle_kernel.engines import Placement
from circle_kernel.jobs.bench import Bench, run_bench
from circle_kernel.records import Trial
from circle_kernel.store import Run
from circle_kernel.suites import load_suite

SOLUTIONS = tomllib.loads(Path(__file__).with_name("dabench_solutions.toml").read_text())
OPENING = """\
import pandas as pd
df = pd.read_csv({name!r}).rename(columns=str.strip){fault}
def say(places=2, **values):
    for name, value in values.items():
        print(f"@{{name}}[{{round(float(value), places) if isinstance(value, float) else value}}]")
def outliers(column):
    low, high = column.quantile([0.25, 0.75])
    return column[(column < low - 1.5 * (high - low)) | (column > high + 1.5 * (high - low))]
"""


def play(data: str, fault: str, jobs: int | None) -> dict[str, Trial]:
    prompts = {prompt.prompt: prompt for prompt in load_suite("dabench").prompts(data)}

    def script(talk):
        if (prompt := prompts[talk.prompt]).id not in SOLUTIONS:
            return "I have no solution to this one."
        opening = OPENING.format(name=prompt.files[0].name, fault=fault)
        return talk.outputs[-1] if talk.turn else Answer(code=opening + SOLUTIONS[prompt.id])

    with Loopback(script) as server, tempfile.TemporaryDirectory() as folder:
        bench = Bench("scripted", server.base_url, "dabench", data)
        with Run(run_bench(bench, Path(folder, "run"), Placement(jobs=jobs))) as run:
            return {trial.id: trial for trial in run.trials() if trial.id in SOLUTIONS}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="a checkout of InfiAgent/InfiAgent")
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    right = play(arguments.data, "", arguments.jobs)
    faulty = play(arguments.data, ".iloc[1::2]", arguments.jobs)
    wrong = [
        trial
        for key, trial in faulty.items()
        if read_answers(trial.answer) != read_answers(right[key].answer)
    ]
    odd = [
        trial for trial in right.values() if not (trial.score and trial.score.value) or why_uncomputed(trial)
    ]
    print(f"{len(right) - len(odd)} of {len(right)} solutions score 1, with no flag")
    passed = [trial for trial in wrong if not trial.score or trial.score.value != 0]
    print(f"{len(wrong) - len(passed)} of the {len(wrong)} whose answer the fault changed score 0")
    for trial in (*odd, *passed):
        print(f"  {trial.id}: {trial.score.evidence if trial.score else trial.cause} {trial.answer[-200:]!r}")
    return bool(odd or passed or not right)


if __name__ == "__main__":
    sys.exit(main())
