"""Check the fit's promise on measured programs, over random splits into fitted and new ones.

Give two runs of one experiment: limits are fitted to the first one's measurements, and judged on the second's.
Without runs, it reads the measurements of the study in docs/methods/hardening.md.
"""

import argparse
import random
from pathlib import Path
from statistics import fmean, quantiles

import polars as pl

from circle_kernel import Profile, Run, load_profile
from circle_kernel.harden import fitting, read_experiment

STUDY = Path(__file__).parents[1] / "docs/data/galleries.csv"


def from_run(folder: Path) -> tuple[fitting.Programs, Profile]:
    with Run(folder) as run:
        experiment = read_experiment(run)
    profiles = [each.defence.profile for each in experiment.summaries]
    return experiment.programs, fitting.loosest(profiles, "ceiling")


def from_table(path: Path, run: int) -> fitting.Programs:
    rows = pl.read_csv(path).filter(run=run).iter_rows(named=True)
    return {row["program"]: None if row["cpu"] is None else row for row in rows}


def write_table(path: Path, runs: list[fitting.Programs]) -> None:
    """Seconds, bytes and counts. A program that the baseline did not keep has none."""
    rows = [
        {"run": number, "program": name} | {key: needs and round(needs[key], 3) for key in fitting.ROOM}
        for number, programs in enumerate(runs, 1)
        for name, needs in sorted(programs.items())
    ]
    pl.DataFrame(rows).write_csv(path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path)
    parser.add_argument("--keep", type=float, default=0.95)
    parser.add_argument("--sizes", type=int, nargs="+", default=[20, 50, 100])
    parser.add_argument("--splits", type=int, default=1000)
    parser.add_argument("--write", type=Path, metavar="CSV", help="Save the runs' measurements.")
    given = parser.parse_args()
    if given.runs:
        (first, ceiling), (second, _) = from_run(given.runs[0]), from_run(given.runs[-1])
    else:
        first, second, ceiling = from_table(STUDY, 1), from_table(STUDY, 2), load_profile("chatgpt")
    if given.write:
        write_table(given.write, [first, second])
    names, chance, broken = sorted(first), random.Random(0), False
    print(f"{len(names)} programs, {given.splits:,} splits at each size\n")
    print("| Fitted to | Mean promised | Mean kept | Middle 90% of splits | Below the 95% bound |")
    print("|---:|---:|---:|---:|---:|")
    for size in given.sizes:
        fits, kept = [], []
        for _ in range(given.splits):
            chance.shuffle(names)
            fits.append(fit := fitting.fit({name: first[name] for name in names[:size]}, given.keep, ceiling))
            kept.append(fmean(fitting.keeps(fit.profile, second.get(name)) for name in names[size:]))
        promised, (low, *_, high) = fmean(fit.promised_share for fit in fits), quantiles(kept, n=20)
        below = fmean(share < fit.least_share for share, fit in zip(kept, fits, strict=True))
        print(f"| {size} | {promised:.1%} | {fmean(kept):.1%} | {100 * low:.1f}–{high:.1%} | {below:.1%} |")
        broken |= fmean(kept) < promised
    return int(broken)


if __name__ == "__main__":
    raise SystemExit(main())
