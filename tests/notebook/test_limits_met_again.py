"""A limit is named each time that it is met, and only then."""

import time

import pytest
from jupyter_person import Person

from circle_kernel import Interpreter
from circle_kernel.kernel.client import setup

SETTINGS = ("disk=2MiB", "files=40", "processes=6", "memory=256MiB")
FILL = "with open('big', 'wb') as file: file.write(bytes(3 * 2**20))"
MAKE = "for number in range(80): open(f'f{number}', 'w').close()"
EMPTY = "!rm -rf ./*"
# Each needs more room than a full quota has.
REFUSED = {
    "disk": [
        FILL,
        "with open('big', 'ab') as file: file.write(bytes(2**16))",
        "try:\n    with open('other', 'wb') as file: file.write(bytes(2**16))\nexcept OSError: pass",
        "import pandas; pandas.DataFrame({'a': range(9999)}).to_csv('table.csv')",
        "try: held.write(bytes(2**16))\nexcept OSError as error: raise ValueError from error",
        "from concurrent.futures import ThreadPoolExecutor\n"
        "with ThreadPoolExecutor(1) as pool: pool.submit(lambda: open('big', 'ab', 0).write(bytes(2**16)))",
        "!head -c 99999 /dev/zero > other",
        "!head -c 3000000 /dev/zero > big 2> /dev/null",
        "import subprocess; subprocess.run(['cp', 'big', 'other'], capture_output=True);",
    ],
    "files": [
        MAKE,
        "try: open('other', 'w')\nexcept OSError: pass",
        "import os; os.mkdir('folder')",
        "!touch other",
        f"{EMPTY}\n{MAKE}",
    ],
}
INNOCENT = [
    "print(sum(range(99)))",
    "import os; len([open(name, 'rb').read() for name in os.listdir()])",
    "!ls absent",
    "1 / 0",
    "!echo checking whether the disk is full",
    "raise ValueError('disk is full')",
    "print('No space left on device')",
    "open('/dev/full', 'w').close(); open('/dev/null', 'w').write('x' * 99999)",
]


@pytest.fixture
def person(request, jupyter_home):
    def start(backend, isolation):
        usable = (
            each for each in setup.BACKENDS if each != "rlimit" and not setup.why_unavailable(each, "none")
        )
        if not (backend := next(usable, None) if backend == "cgroup" else backend):
            pytest.skip("no cgroup back end works here")
        if cause := setup.why_unavailable(backend, isolation):
            pytest.skip(f"isolation by {isolation} does not work here: {cause}")
        request.addfinalizer((started := Person(*SETTINGS, backend=backend, isolation=isolation)).leave)
        return started

    return start


def shown_by(user, code):
    if "KernelLost" in (shown := user.run(code)):  # some confinements hold a limit by a kill
        user.restart()
    return shown


@pytest.mark.parametrize("backend", ["rlimit", pytest.param("cgroup", marks=pytest.mark.slow)])
def test_a_full_quota_is_named_under_each_cell_that_it_refuses_and_no_other(person, backend):
    user = person(backend, "namespaces")
    for limit, cells in REFUSED.items():
        user.run("held = open('held', 'wb', 0)")
        for code in (cells[0], *cells):
            assert f"The {limit} limit was reached" in user.run(code), code
        for code in (*INNOCENT, "del held", EMPTY):
            assert "limit" not in user.run(code), code
        assert f"The {limit} limit was reached" in user.run(cells[0])
        assert "limit" not in user.run(EMPTY)


@pytest.mark.slow
@pytest.mark.parametrize("isolation", ["namespaces", "landlock"])
def test_a_quota_is_named_again_after_a_restart_and_without_a_refusal(person, isolation):
    user = person("rlimit", isolation)
    just_over = "with open('big', 'wb') as file: file.write(bytes(2**21 + 2**14))"
    for limit, code in (("disk", just_over), ("disk", FILL), ("files", f"{EMPTY}\n{MAKE}")):
        for _ in range(2):
            assert f"The {limit} limit was reached" in shown_by(user, code), code
            assert user.run("print(7)") == "7\n"
        user.restart()
        assert user.run("print(7)") == "7\n"
        assert f"The {limit} limit was reached" in shown_by(user, code), code
        assert "limit" not in user.run(EMPTY)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["rlimit", "cgroup"])
def test_refused_processes_and_allocations_are_named_each_time(person, backend):
    user = person(backend, "namespaces")
    for limit, code in (
        (
            "processes",
            "import threading, time\nfor _ in range(20): threading.Thread(target=time.sleep, args=[0.2]).start()",
        ),
        ("memory", "bytearray(2**46)"),
        ("memory", "try: bytearray(2**46)\nexcept MemoryError: pass"),
    ):
        for _ in range(2):
            assert f"The {limit} limit was reached" in (shown := shown_by(user, code)), code
            assert "background" not in shown
            time.sleep(0.3)
            assert user.run("print(7)") == "7\n"


@pytest.mark.slow
def test_an_interpreter_records_the_limit_for_each_cell():
    with Interpreter("strict", settings=SETTINGS) as python:
        met = [
            python.run(code).limit_met for code in (FILL, FILL, "1", EMPTY, MAKE, "1", "open('more', 'w')")
        ]
    assert met == ["disk", "disk", None, None, "files", None, "files"]
