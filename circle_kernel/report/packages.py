"""What the kernels of each run could import, and where runs differ in that."""

import json
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256

from circle_kernel.store.run import Run
from circle_kernel.text import counted

_MOST_NAMED = 6


def describe_packages(run: Run) -> str | None:
    return "; ".join(map(_summary, run.kernel_packages())) or None


def package_warnings(runs: Mapping[str, Run]) -> Iterator[str]:
    known = {name: sets for name, run in runs.items() if (sets := run.kernel_packages())}
    for name, sets in known.items():
        if len(sets) > 1:
            yield f"The kernels of “{name}” did not all have the same packages: {_differing(sets)}."
    if differing := _differing([sets[0] for sets in known.values()]):
        names = ", ".join(f"“{name}”" for name in known)
        yield f"The runs differ in their kernels' packages. In the order {names}: {differing}."


def _summary(versions: dict[str, str]) -> str:
    digest = sha256(json.dumps(versions, sort_keys=True).encode()).hexdigest()[:8]
    return f"{counted(len(versions) - 1, 'package')} on Python {versions.get('python')} ({digest})"


def _differing(sets: Sequence[dict[str, str]]) -> str:
    """Python comes first, and then other versions before what is merely absent."""
    rows = {name: [each.get(name, "absent") for each in sets] for versions in sets for name in versions}
    names = sorted(
        (name for name, row in rows.items() if len(set(row)) > 1),
        key=lambda name: (name != "python", "absent" in rows[name], name),
    )
    shown = [f"{name} {' / '.join(rows[name])}" for name in names[:_MOST_NAMED]]
    more = len(names) - len(shown)
    return ", ".join([*shown, f"and {more:,} more"] if more else shown)
