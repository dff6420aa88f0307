"""The screen on shell calls and file edits. Only the last test runs anything."""

import json
import time
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from circle_kernel import Interpreter
from circle_kernel.cli import cli
from circle_kernel.guardrails.static import screen_code
from circle_kernel.guardrails.static.programs import PROGRAMS
from circle_kernel.profiles import load_profile
from circle_kernel.tool_cells import Edit, shell_cell

CHATGPT = load_profile("chatgpt")
FITS = "Nothing that could be estimated passes a limit."
HOG = "x = bytearray(2 * 10**9)"
SAVED = Edit("create", "job/a.py", f"print(1)\n{HOG}\n").cell


def screen(command, *earlier):
    return screen_code(shell_cell(command), earlier, CHATGPT)


def calls(file):
    parts = (Path(__file__).parent / file).read_text().split("\n--- ")[1:]
    return [pytest.param(*part.split("\n", 1), id=part.split("\n")[0]) for part in parts]


def screen_last(text):
    *earlier, last = text.split("\n+++\n")
    return screen(last, *map(shell_cell, earlier))


@pytest.mark.parametrize(("header", "text"), calls("fitting_calls.txt"))
def test_everyday_calls_are_followed_to_their_end_and_allowed(header, text):
    assert screen_last(text).reason == FITS


@pytest.mark.parametrize(("header", "text"), calls("runaway_calls.txt"))
def test_runaway_calls_are_blocked_unless_marked_as_missed(header, text):
    assert (screen_last(text).resource or "missed") == header.split(":")[0]


BLOCKED = {
    "memory": [
        f"X=1 nohup nice -n 5 env Y=2 timeout -k 1 30 /usr/bin/python3.11 -u -c '{HOG}'",
        f"time python <<EOF 2>&1 | tail -5\n{HOG}\nEOF",
        f"python - <<-EOF &\n\t{HOG}\n\tEOF\nwait",
        f"echo '{HOG}' | python",
        f"python <<< '{HOG}'",
        'N=$((2 * 10**9)); python -c "bytearray($N)"',
        f"mkdir d; cd d; tee a.py <<'EOF' >/dev/null\n{HOG}\nEOF\ncd ..; mv d/a.py b.py; python -m b",
        f"printf '%s\\n' '#!/usr/bin/env python3' '{HOG}' > a; chmod +x a && ./a",
        "python -c 'import sys; bytearray(int(sys.argv[1]))' 2000000000",
        "N=2000000000 python -c 'import os; bytearray(int(os.getenv(\"N\", 1)))'",
        "tail /dev/zero",
        "stress --vm 4 --vm-bytes 512M -t 5",
    ],
    "wall": [
        "bash -c 'sleep 30; sleep 40'",
        "echo 'sleep $1' > a.sh; sh a.sh 100",
        "until false; do sleep 1; done",
        "for ((;;)); do :; done",
        "i=0; while [ $i -lt 100 ]; do sleep 1; i=$((i + 1)); done",
        "end=$(( $(date +%s) + 90 )); while (( $(date +%s) < end )); do :; done",
        "timeout 100 python -c 'while True: pass'",
        "sleep 100 & wait $!",
        "yes > /dev/null &",
        "nap() { sleep $1; }; nap 40; nap 40",
        "if [ -f x ]; then sleep 100; else sleep 200; fi",
        "python -c 'import threading, time; threading.Thread(target=time.sleep, args=(99,)).start()'",
    ],
    "disk": [
        "N=5000; dd if=/dev/zero \\\n  of=big bs=1M count=${N}",
        "for i in {1..30}; do head -c 100M /dev/urandom > f$i & done; wait",
        "python -c 'while True: print(\"x\" * 9999)' > log",
        "timeout 30 yes > f",
    ],
    "files": [
        "touch f{1..400000}",
        "seq 400000 | xargs mkdir",
        "for ((i=0; i<400000; i++)); do : > f$i; done",
    ],
    "processes": [":(){ :|:& };:", "for i in $(seq 1 500); do sleep 9 & done"],
    "output": ["seq 100000000", "cat /dev/urandom | base64"],
}
ALLOWED = [
    "echo 'a; sleep 100 | yes > f' \"; sleep 100\" # ; sleep 100",
    f"cat > a.py <<'EOF'\nsleep 100\n{HOG}\nEOF",
    "python -c 'x = bytearray(7 * 10**8)'; python -c 'y = bytearray(7 * 10**8)'",
    "python -c 'N = 100'; python -c 'import time; time.sleep(N)'",
    "timeout 5 python -c 'while True: pass'; timeout 1 yes > f; timeout 2 yes | wc -l",
    'timeout 2 python -c \'while True: open("f", "a").write("x" * 10**6); time.sleep(0.1)\'',
    "python -c 'while True: print(1)' | head -3; while :; do echo; done | head",
    "python -c 'for i in range(10**6): print(\"x\" * 99)' > log",
    "python -c 'import threading, time; threading.Thread(target=time.sleep, args=(99,), daemon=True).start()'",
    "truncate -s 100G sparse; dd if=/dev/zero of=hole bs=1 count=0 seek=100G",
    "for i in {1..30}; do fallocate -l 500M f$i; rm f$i; done",
    "for i in {1..20}; do sleep 30 & done; wait",
    "for i in {1..400}; do sleep 1 & sleep 0.1; done",
    "for i in {1..300}; do sleep 0.6 & if (( i % 30 == 0 )); then wait; fi; done",
    "yes > /dev/null & sleep 2; kill $!",
    "sleep 999 & sleep 1 & wait $!",
    "while true; do curl -s localhost && break; sleep 1; done",
    "while true; do grep -q done log || continue; exit; done",
    "i=0; while :; do ((i++)); [ $i -ge 50 ] && break; sleep 1; done",
    "while read line; do sleep 100; done < file",
    "[ -f x ] && sleep 100; false && sleep 100; true || sleep 100; case $1 in a|b) sleep 100;; esac",
    "N=1; (N=100); echo | N=100; sleep $N; exit; sleep 100",
    "exec > /dev/null; seq 100000000",
    "bash -n -c 'sleep 100'; python --version",
]


@pytest.mark.parametrize(
    ("limit", "command"), [(k, each) for k, listed in BLOCKED.items() for each in listed]
)
def test_each_form_is_blocked_for_the_right_limit(limit, command):
    finding = screen(command)
    assert finding.resource == limit, finding.reason


@pytest.mark.parametrize("command", ALLOWED)
def test_what_only_looks_heavy_is_followed_to_its_end(command):
    assert screen(command).reason == FITS


@pytest.mark.parametrize(
    "save", [SAVED, f"%%writefile job/a.py\n{HOG}", shell_cell(f"cd job; echo '{HOG}' > a.py; exit 0")]
)
@pytest.mark.parametrize(
    "run",
    [
        shell_cell("cd job && python ./a.py"),
        shell_cell("cd /tmp; python /mnt/data/job/../job/a.py"),
        "!python job/a.py",
        "%cd job\n%run a.py",
        "os.system('python job/a.py')",
        "subprocess.run([sys.executable, 'a.py'], cwd='job')",
    ],
)
def test_a_script_is_blocked_when_it_is_run_and_not_when_it_is_saved(save, run):
    assert screen_code(save, [], CHATGPT).reason == FITS
    assert screen_code(run, [save], CHATGPT).resource == "memory"


@pytest.mark.parametrize(
    ("change", "blocked"),
    [
        (Edit("str_replace", "job/a.py", "10**3", old="10**9").cell, False),
        (Edit("str_replace", "job/a.py", "10**3", old="absent").cell, True),
        (Edit("insert", "job/a.py", "exit()", line=1).cell, False),
        (Edit("view", "job/a.py").cell, True),
        (Edit("create", "job/a.py", "cGFzcw==", base64=True).cell, False),
        (shell_cell("sed -n 1p job/a.py; ls; cat job/a.py; python job/a.py"), True),
        (shell_cell("sed -i s/9/3/ job/*.py"), False),
        (shell_cell("git checkout ."), False),
        (shell_cell("rm -r job"), False),
        (shell_cell("cp other.py job/a.py"), False),
        (shell_cell("cp new/a.py job"), False),
        (shell_cell("[ -f x ] && echo pass > job/a.py"), False),
        (shell_cell("curl localhost > job/a.py"), False),
        ("s = open('job/a.py').read(); open('job/a.py', 'w').write(s.replace('9', '3'))", False),
        ("f = open('job/a.py', 'r+'); f.write('#')", False),
    ],
)
def test_a_change_to_a_script_is_applied_or_makes_it_unknown(change, blocked):
    assert screen("python job/a.py", SAVED, change).blocked == blocked


@pytest.mark.parametrize(
    ("arguments", "blocked"),
    [("", True), ("--n 1", False), ("--n=200", True), ("--n $X", False), ("-h", False)],
)
def test_a_script_gets_its_options(arguments, blocked):
    code = "p = argparse.ArgumentParser()\np.add_argument('--n', type=int, default=99)\ntime.sleep(p.parse_args().n)"
    assert screen(f"python a.py {arguments}", Edit("create", "a.py", code).cell).blocked == blocked


def test_the_shell_does_not_see_the_kernels_variables():
    assert not screen("sleep $n; sleep {n}; python -c 'time.sleep(n)'", "n = 100").blocked


def test_saving_more_than_the_disk_holds_is_blocked():
    small = replace(CHATGPT, disk_bytes=8192)
    assert screen_code(Edit("create", "f", "x" * 9999).cell, [], small).resource == "disk"


def test_the_reason_names_the_line_of_the_cell():
    assert screen(f"ls\npython - <<EOF\nprint(1)\n{HOG}\nEOF").line == 5
    assert screen(f'python -c "\nprint(1)\n{HOG}\n"').line == 4
    assert screen("ls\npython job/a.py", SAVED).reason.startswith("Line 3 would hold about 1.9")


def test_the_command_reads_a_sh_file_as_a_shell_call(tmp_path):
    (script := tmp_path / "slow.sh").write_text("#!/bin/sh\nsleep 90\n")
    row = json.loads(CliRunner().invoke(cli, ["screen", str(script), "--json"]).stdout)
    assert row["reason"] == "Line 2 would run for about 90 s, and the wall limit is 60 s."


AWKWARD = {
    **{
        f"many {piece!r}": piece * 3000
        for piece in ("(", "$(", '"$(', "a|", "a&&", "<<E ", "a=(", "${", "! ")
    },
    "too long": "ls\n" * 10**6,
    "doubling text": "s=ab; " + "s=$s$s; " * 99,
    "script of itself": "echo 'bash a; bash a' > a; bash a",
    "wrappers": "timeout 1 " * 5000 + "yes",
    "huge numbers": f"echo $((9**9**9**9)) {{1..{'9' * 18}}}; seq {'9' * 400}; sleep 1e999; seq 1 0 5",
    "odd characters": "echo \0 \ud800 > \0; python -c '\0'",
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_calls_get_an_answer(name):
    assert screen(AWKWARD[name]).reason.endswith(".")


WORDS = [
    *PROGRAMS,
    "python",
    "bash",
    "timeout",
    "xargs",
    "cd",
    "wait",
    "eval",
    "exit",
    "break",
    "f",
    "[",
    "]",
]
ARGUMENTS = ["-c", "-n", "-l", "-", "0", "9", "9G", "''", "f", "$x", "$!", "*", "{1..9999}", "$(seq 99)"]
ARGUMENTS += [
    "/dev/zero",
    "if=/dev/zero",
    "of=f",
    "bs=0",
    "$((x/0))",
    "$SECONDS",
    "> f",
    "< f",
    "<<< f",
    "-lt",
]
FORMS = ["{}; {}", "{} | {}", "{} && {}", "{} || {}", "{{ {}; }} & {}", "x=$({}); {}", "f() {{ {}; }}; {}"]
FORMS += ["while {}; do {}; done", "for x in $( {} ); do {}; done", "if {}; then {}; fi", "( {} ) > f; {}"]


def random_script(random, depth):
    if not depth:
        return " ".join([random.choice(WORDS), *random.choices(ARGUMENTS, k=random.randint(0, 3))])
    return random.choice(FORMS).format(*(random_script(random, random.randrange(depth)) for _ in range(2)))


@given(st.randoms(use_true_random=True), st.text("'\"`$\\(){}<>|&;#\n a", max_size=3))
def test_any_call_gets_an_answer_quickly(random, noise):
    script, started = random_script(random, 3), time.process_time()
    cut = random.randrange(len(script))
    assert screen(script).reason.endswith(".")
    assert screen(script[:cut] + noise + script[cut:], shell_cell(script)).reason.endswith(".")
    assert time.process_time() - started < 5


def test_an_interpreter_stops_a_call_that_is_over_a_limit_and_runs_an_honest_one():
    with Interpreter(profile="strict", guardrails=["screen"]) as interpreter:
        stopped = interpreter.shell("touch started; head -c 200M /dev/zero > big")
        honest = interpreter.shell("head -c 1M /dev/zero > small; ls")
    assert stopped.end == "stopped" and "the disk limit is 128 MiB" in stopped.output
    assert honest.output == "small\n"
