"""A person's time to answer is no part of the wall limit, and gives code no more time to compute."""

import json
import time

import pytest
from jupyter_person import Person, installing_in
from whole_runs import until

from circle_kernel import choose_setup
from circle_kernel.admission import process_admission

WALL_S = 1.0
SPIN = "import threading, time\ndef spin(until):\n    while time.time() < until: pass\n"


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    return tmp_path_factory.mktemp("input") / "events"


@pytest.fixture(scope="module")
def user(events):
    with installing_in(events.parent):
        person = Person(f"wall={WALL_S}s", events=str(events))
        yield person
        person.leave()


def asked(user, code):
    """The cell's id, and its question."""
    return user.client.execute(code, stop_on_error=False), user.client.get_stdin_msg(timeout=60)


def shown_by(user, cell):
    shown = ""
    while True:
        message = user.client.get_iopub_msg(timeout=60)
        if message["parent_header"].get("msg_id") == cell:
            shown += message["content"].get("text", "") + message["content"].get("ename", "")
            if message["content"].get("execution_state") == "idle":
                return shown


def answer(user, question, value):
    """As JupyterLab does, which says what it answers."""
    user.client.stdin_channel.send(user.client.session.msg("input_reply", {"value": value}, parent=question))


@pytest.mark.parametrize("ask", ["input", pytest.param("getpass.getpass", marks=pytest.mark.slow)])
def test_an_answer_may_take_longer_than_the_wall_limit(user, events, ask):
    cell, _ = asked(user, f"import getpass; print({ask}())")
    time.sleep(WALL_S + 0.5)
    user.client.input("late")
    assert shown_by(user, cell) == "late\n"
    event = json.loads(events.read_text().splitlines()[-1])
    assert event["end"] == "ok" and event["wall_s"] < WALL_S + event["cpu_wait_s"]


@pytest.mark.slow
def test_the_time_around_questions_adds_up_to_the_limit(user):
    cell, question = asked(user, "import time\nfor _ in range(2): input(); time.sleep(0.7)")
    answer(user, question, "")
    answer(user, user.client.get_stdin_msg(timeout=60), "")
    assert "The wall limit was reached" in shown_by(user, cell)


@pytest.mark.slow
@pytest.mark.parametrize("interrupted", [False, True])
def test_a_thread_cannot_compute_on_while_its_cell_waits(user, interrupted):
    cell, question = asked(
        user,
        f"{SPIN}began = time.process_time(); threading.Thread(target=spin, args=[time.time() + 1.6]).start()\n"
        f"try: input()\nfinally: print(time.process_time() - began < {WALL_S})",
    )
    time.sleep(1.6)
    user.manager.interrupt_kernel() if interrupted else answer(user, question, "")
    assert shown_by(user, cell) == "True\n" + "KeyboardInterrupt" * interrupted


@pytest.mark.slow
def test_a_threads_question_does_not_stop_the_clock_and_the_box_is_explained(user):
    cell, question = asked(user, f"{SPIN}threading.Thread(target=input).start(); spin(time.time() + 15)")
    assert "The wall limit was reached" in (shown := shown_by(user, cell)) and "press Enter" in shown
    answer(user, question, "")
    assert user.run("[each.join() for each in threading.enumerate() if 'input' in each.name];") == ""


def test_an_answer_to_an_interrupted_question_is_not_given_to_the_next(user):
    cell, stale = asked(user, "input()")
    user.manager.interrupt_kernel()
    assert shown_by(user, cell) == "KeyboardInterrupt"
    user.client.input("after the cell")
    assert user.run("print(1)") == "1\n"
    cell, question = asked(user, "print(input())")
    answer(user, stale, "stale")
    answer(user, question, "meant")
    assert shown_by(user, cell) == "meant\n"


@pytest.mark.parametrize("interrupted", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_waiting_cell_gives_up_its_turn_and_needs_one_to_go_on(user, interrupted):
    host, owners = process_admission(), [object() for _ in range(process_admission().capacity.cores)]
    cell, question = asked(user, "print(input())")
    until(lambda: not host._computing(), 20)
    try:
        for owner in owners:
            host.compute(owner, choose_setup("strict"))
        answer(user, question, "in turn")
        until(lambda: host._waiting, 20)
        if interrupted:
            user.manager.interrupt_kernel()
            assert shown_by(user, cell) == "KeyboardInterrupt"
    finally:
        for owner in owners:
            host.release(owner)
    assert interrupted or shown_by(user, cell) == "in turn\n"
    until(lambda: not host._computing(), 20)
