"""The server's clients are programs: they have no notebook's folder, and may never answer a question."""

import pytest
from served import kernel_messages, serving


@pytest.mark.slow
def test_a_missing_file_gets_no_hint_about_the_servers_own_folder(tmp_path, monkeypatch):
    (tmp_path / "data.csv").write_text("")
    monkeypatch.chdir(tmp_path)
    with serving(tmp_path) as server, kernel_messages(server.address) as run:
        contents = [message["content"] for message in run("open('data.csv')")]
    said = {each.get("text") or each["evalue"] for each in contents if {"text", "evalue"} & each.keys()}
    assert said == {"[Errno 2] No such file or directory: 'data.csv'"}


@pytest.mark.slow
def test_a_question_that_nobody_answers_meets_the_wall_limit(tmp_path):
    with serving(tmp_path, "--set=wall=1s") as server, kernel_messages(server.address) as run:
        said = "".join(message["content"].get("text", "") for message in run("input()", allow_stdin=True))
    assert "limit" in said and "JupyterLab" not in said
