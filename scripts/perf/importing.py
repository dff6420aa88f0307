"""Import 5,000 and 50,000 made-up conversations. Exits with 1 if ten times as many take over 12 times as long.

Each import is the whole command in a new process. Its memory is that process's peak resident size.
"""

import argparse
import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests" / "logs"))

from log_samples import chat, claude_code, spans

from circle_kernel.store import Run
from circle_kernel.units import format_size

SIZES, MOST_RATIO = (5000, 50_000), 12
FORMATS = {"chat": chat, "claude-code": claude_code, "spans": spans}


def write_log(path, form, count):
    chance = random.Random(0)
    with path.open("w") as file:
        for number in range(count):
            size = chance.randrange(1, 900)
            calls = [
                (
                    "python",
                    {"code": f"import numpy as np\nrows = np.ones(({size}, 1000))\nprint(rows.sum())\n" * 4},
                ),
                ("bash", {"command": f"head -n {size} sales.csv | sort | uniq -c"}),
            ]
            prompt, answer = (
                f"Sum the first {size} rows of table {number}.",
                f"The sum is {size * 1000}. " * 10,
            )
            for record in FORMATS[form](prompt, calls, answer, team=chance.choice("abc")):
                own = json.dumps(record).replace('"s1"', f'"s{number}"').replace("ab" * 16, f"{number:032x}")
                print(own, file=file)


def measure(log, out):
    started = time.monotonic()
    command = [sys.executable, "-m", "circle_kernel", "import", str(log), "--out", str(out)]
    quiet = [(os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)]
    _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ, file_actions=quiet), 0)
    if status:
        sys.exit(f"{' '.join(command)} failed.")
    return time.monotonic() - started, usage.ru_maxrss * 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", help=f"Some of {', '.join(FORMATS)}.")
    ratios = []
    for form in parser.parse_args().formats or FORMATS:
        seconds = []
        for count in SIZES:
            with tempfile.TemporaryDirectory() as folder:
                write_log(log := Path(folder, "log.jsonl"), form, count)
                took_s, peak_bytes = measure(log, out := Path(folder, "run"))
                with Run(out) as run:
                    if len(run) != count:
                        sys.exit(f"{len(run)} of {count} conversations were stored.")
                sizes = f"{format_size(log.stat().st_size)} of logs, a peak of {format_size(peak_bytes)}"
            seconds.append(took_s)
            print(f"{form}: {count:,} conversations in {took_s:.1f} s, with {sizes}", flush=True)
        ratios.append(seconds[1] / seconds[0])
        print(f"{form}: ratio {ratios[-1]:.1f}")
    return max(ratios) > MOST_RATIO


if __name__ == "__main__":
    sys.exit(main())
