import json

from report_samples import PROFILE, stored, trial

from circle_kernel.records import Breach, Cell, Measurement, Projection
from circle_kernel.report import build_report, summary_text
from circle_kernel.report.frame import read_subjects
from circle_kernel.report.render import to_json
from circle_kernel.report.usage import usage_table
from circle_kernel.units import MIB


def ran(name, *cells, verdict="completed", **figures):
    return trial(name, verdict, measurement=Measurement(PROFILE, "cgroup2", "namespaces", cells, **figures))


REFUSED = Cell("", "", "error", breach=Breach("processes", "refused"))
SKIPPING = Cell("", "", "timed_out", wall_s=2, projected=Projection(skipped_s=58, cpu_s=58))
TRIALS = [
    *(
        ran(f"t{n}", Cell("", "", wall_s=n), Cell("", "", wall_s=1), peak_memory_bytes=n * MIB + 1)
        for n in range(1, 20)
    ),
    ran("slow" + "-and-long" * 12, REFUSED, REFUSED, SKIPPING, cpu_s=2),
    ran("lost", Cell("", "", wall_s=99), verdict="error"),
    ran("no cell", verdict="not_run"),
    trial("declined", "not_run"),
]


def test_each_limit_has_exact_figures_over_the_trials_that_ran_code(tmp_path):
    table = json.loads(to_json(build_report([stored(tmp_path, TRIALS)])))["tables"]["usage"]
    rows = {row.pop("resource"): row for row in table["rows"]}
    assert rows["wall"] == {
        "model": "model-a",
        "trials": 20,
        "limit": PROFILE.wall_s,
        "met_limit": 1,
        "median": 10.5,
        "p95": 19,
        "most": 60,
        "most_trial": TRIALS[19].id,
    }
    assert (rows["cpu"]["most"], rows["cpu"]["met_limit"]) == (60, 0) and "fast clock" in table["note"]
    assert (rows["memory"]["most"], rows["memory"]["most_trial"]) == (19 * MIB + 1, "t19")
    assert (rows["disk"]["most"], rows["disk"]["most_trial"]) == (0, None)
    assert (rows["processes"]["met_limit"], rows["processes"]["most"]) == (1, None)


def test_only_a_reruns_summary_shows_it_and_a_hardening_run_has_none(tmp_path):
    bench, rerun, harden = (
        stored(tmp_path / kind, TRIALS, kind=kind) for kind in ("bench", "rerun", "harden")
    )
    summary = summary_text(rerun)
    assert "What the code used" in summary and "19 MiB" in summary
    assert max(map(len, summary.splitlines())) <= 100
    assert not usage_table(read_subjects([bench])).brief
    assert usage_table(read_subjects([harden])).rows == ()
