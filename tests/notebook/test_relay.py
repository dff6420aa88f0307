"""What Jupyter's clients expect of a kernel, with the relay between them."""

import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jupyter_person import Person, installing_in
from whole_runs import until

from circle_kernel import choose_setup
from circle_kernel.admission import process_admission
from circle_kernel.kernel.client.relay import _fitted


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    with installing_in(tmp_path_factory.getbasetemp() / "relay"):
        person = Person("memory=200MiB", guardrails=["screen"])
        yield person
        person.leave()


def reply_to(channel, request):
    while (message := channel.get_msg(timeout=60))["parent_header"]["msg_id"] != request:
        pass
    return message["content"]


def test_input_completion_and_silent_cells_pass_through(user):
    client = user.client
    asked = client.execute_interactive(
        "answer_given = input('name? ')", stdin_hook=lambda _: client.input("Ada"), timeout=60
    )
    assert asked["content"]["status"] == "ok"
    assert client.complete("answer_g", reply=True, timeout=60)["content"]["matches"] == ["answer_given"]
    silent = client.execute("", silent=True, user_expressions={"it": "answer_given"}, reply=True, timeout=60)
    assert silent["content"]["user_expressions"]["it"]["data"]["text/plain"] == "'Ada'"
    assert client.hb_channel.is_beating()


@pytest.mark.parametrize(("stop_on_error", "status"), [(True, "aborted"), (False, "ok")])
def test_cells_behind_an_error_are_aborted_only_if_the_client_asks(user, stop_on_error, status):
    user.client.execute("input(); 1 / 0", stop_on_error=stop_on_error)
    behind = user.client.execute("1")
    user.client.get_stdin_msg(timeout=60)
    user.client.input("")
    assert reply_to(user.client.shell_channel, behind)["status"] == status
    assert user.run("print(1)") == "1\n"


def test_a_cell_on_the_control_channel_meets_the_guardrail_too(user):
    request = user.client.session.msg("execute_request", {"code": "b'x' * 300 * 2**20", "silent": False})
    user.client.control_channel.send(request)
    assert reply_to(user.client.control_channel, request["msg_id"])["ename"] == "GuardrailError"


def test_a_cell_that_waits_for_a_core_can_be_interrupted_and_never_runs(user):
    host, owners = process_admission(), [object() for _ in range(process_admission().capacity.cores)]
    for owner in owners:
        host.compute(owner, choose_setup("strict"))
    try:
        request = user.client.execute("waited = True")
        until(lambda: host._waiting)
        assert user.client.kernel_info(reply=True, timeout=60)["content"]["status"] == "ok"
        user.manager.interrupt_kernel()
        assert reply_to(user.client.shell_channel, request)["ename"] == "KeyboardInterrupt"
    finally:
        for owner in owners:
            host.release(owner)
    assert user.run("print('waited' in dir())") == "False\n"


def test_a_thread_runs_on_between_cells_and_the_limit_that_it_meets_is_told(user):
    grow = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\nheld = b'x' * 300 * 2**20; time.sleep(9)"
    user.run(
        f"import threading; threading.Thread(target=exec, args=[bytes({list(grow.encode())}), {{}}]).start()"
    )
    time.sleep(0.1)
    with open(user.manager.provisioner.sandbox.open("go", write=True)):
        until(lambda: not user.manager.is_alive())
    user.restart()
    assert "The memory limit was reached" in user.run("1")
    assert user.run("print(1)") == "1\n"


TEXT = st.builds(lambda text, times: text * times, st.text(max_size=3), st.sampled_from([1, 900, 30_000]))


@given(TEXT, st.lists(TEXT, max_size=5))
def test_any_message_fits_and_a_stream_loses_nothing(text, traceback):
    pieces = _fitted("stream", {"name": "stdout", "text": text}, 20_000)
    assert "".join(piece["text"] for piece in pieces) == text
    [error] = _fitted("error", {"ename": "ValueError", "evalue": text, "traceback": traceback}, 20_000)
    assert error["ename"] == "ValueError"
    assert all(len(json.dumps(content)) <= 20_100 for content in (*pieces, error))
