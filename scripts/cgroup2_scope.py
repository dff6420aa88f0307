"""In the guest, as a user under systemd: cgroup2 must work from a cgroup that is not the user's."""

import os
import re
import sys

from circle_kernel.confine.cgroups import own_cgroup
from circle_kernel.jobs.execute import run_cells
from circle_kernel.kernel.client.setup import choose_setup
from circle_kernel.profiles import load_profile

CELLS = ("print(open('/proc/self/cgroup').read())", "held = b'x' * 300 * 2**20")


def main() -> None:
    if os.access(own_cgroup(None), os.W_OK):
        sys.exit("The check started in a cgroup that the user can write, so it would prove nothing.")
    setup = choose_setup(load_profile("strict", ["memory=160MiB", "wall=200s", "cpu=200s"]))
    trial = run_cells(CELLS, setup)
    where = trial.measurement.cells[0].output.strip()
    print(f"Under systemd, as user {os.getuid()}: {setup.backend} in {where}\n{trial.labels.evidence}")
    in_scope = re.search(r"/user@\d+\.service/.*\.scope/circle-kernel-", where)
    if not (setup.backend == "cgroup2" and in_scope and trial.labels.resource == "memory"):
        sys.exit("The kernel was not limited in a scope of the user's systemd.")


if __name__ == "__main__":
    main()
