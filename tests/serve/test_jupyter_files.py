"""A kernel gets the uploads and nothing of another's, and a client gets the newest version or an error."""

import base64
import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from served import ask, kernel, put, serving

LISTING = "print(*sorted(os.path.join(top, name)[2:] for top, _, names in os.walk('.') for name in names))"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.fixture(scope="module")
def server(tmp_path_factory, files):
    options = ["--max-outputs=600KiB", "--set=files=30000", "--set=wall=40s", f"--folder={files}"]
    with serving(tmp_path_factory.mktemp("settings"), *options) as server:
        yield server


@pytest.fixture
def address(server):
    yield server.address
    for name in listed(server.address):
        assert ask(server.address, "DELETE", f"api/contents/{name}").ok
    assert listed(server.address) == []


def get(address, name):
    answer = ask(address, "GET", f"api/contents/{name}")
    return answer.json()["content"] if answer.ok else answer.status_code


def listed(address, folder=""):
    return [each["path"] for each in get(address, folder)]


def rename(address, old, new):
    return ask(address, "PATCH", f"api/contents/{old}", path=new).status_code


def write(name, text):
    return (
        f"os.makedirs(os.path.dirname({name!r}) or '.', exist_ok=True); open({name!r}, 'w').write({text!r})"
    )


def test_the_newest_version_that_still_exists_is_served(address):
    with kernel(address) as a:
        with kernel(address) as b:
            a(write("out.csv", "of A"))
            b(write("out.csv", "of B") + "; os.utime('out.csv', (1, 1))")
            assert get(address, "out.csv") == "of B"
            b("os.remove('out.csv')")
            assert get(address, "out.csv") == "of A"
            b(write("out.csv", "B's last"))
        assert get(address, "out.csv") == "B's last" and a("print(open('out.csv').read())") == "of A\n"
    assert get(address, "out.csv") == "B's last"


def test_no_kernel_gets_what_another_did(address, files):
    assert put(address, "data/in.csv", "mine") == 201
    with kernel(address) as b:
        with kernel(address) as a:
            a(write("data/in.csv", "edit") + ";" + write("out", "of A"))
            assert rename(address, "out", "new/name") == rename(address, "data", "moved") == 200
            assert a(LISTING) == "moved/in.csv new/name\n"
            a(write("new/more", "its folder can be written"))
        assert (get(address, "moved/in.csv"), get(address, "new/name")) == ("edit", "of A")
        assert rename(address, "new/name", "last") == rename(address, "moved/in.csv", "in.csv") == 200
        assert rename(address, "last", "in.csv") == 409
        assert listed(address) == ["in.csv", "last", "moved", "new"] and get(address, "in.csv") == "edit"
        with kernel(address) as c:
            for run in (b, c):
                assert run(f"{LISTING}; print(open('in.csv').read())") == "in.csv\nmine\n"
        assert [(files / name).read_text() for name in ("in.csv", "last")] == ["mine", "of A"]
        assert put(address, "last", "now mine") == 200
        assert get(address, "last") == b("print(open('last').read(), end='')") == "now mine"


@pytest.mark.slow
def test_outputs_stay_outputs_when_the_server_starts_again(tmp_path):
    (files := tmp_path / "files").mkdir()
    (files / "given").write_text("mine")
    for _ in range(2):
        with serving(tmp_path, f"--folder={files}") as server, kernel(server.address) as run:
            assert run(LISTING) == "given\n"
            run(write("made", "kept"))
        assert (files / "made").read_text() == "kept"


def test_beyond_the_outputs_limit_no_older_version_is_served(address):
    assert put(address, "upload", "old") == 201
    with kernel(address) as run:
        run(write("output", "old"))
    with kernel(address) as run:
        run("for name in ('upload', 'output'): open(name, 'w').truncate(700_000)")
        run("for name in ('x', 'y'): open(name, 'w').write('.' * 400_000)")
        assert (get(address, "upload"), get(address, "output")) == (507, 507)
    assert [get(address, name) for name in ("upload", "output", "x", "y")] == [507, 507, "." * 400_000, 507]


def test_a_file_and_a_folder_can_share_a_name(address):
    with kernel(address) as a, kernel(address) as b:
        a(write("same", "a file"))
        b(write("same/inner", "below"))
        assert listed(address) == ["same"] and get(address, "same/inner") == "below"
        assert put(address, "same", "x") == put(address, "same/inner/deeper", "x") == 409
        a(write("same", "again"))
        assert get(address, "same") == "again"
    assert (get(address, "same"), get(address, "same/inner")) == (507, "below")


def test_no_link_is_followed_and_no_hidden_file_is_served(address, files, tmp_path):
    (tmp_path / "secret").write_text("the host's")
    (files / "to-file").symlink_to(tmp_path / "secret")
    (files / "to-folder").symlink_to(tmp_path)
    with kernel(address) as run:
        assert run(LISTING) == "\n"
        run(
            f"os.symlink({str(tmp_path)!r}, 'made'); os.mkfifo('pipe'); open(b'\\xff', 'w'); open('.own', 'w')"
        )
        for name in ("to-file", "to-folder", "to-folder/secret", "made/secret", "pipe", ".own", "a%00b"):
            assert get(address, name) == ask(address, "GET", f"files/{name}").status_code == 404
        assert put(address, "to-folder/new", "x") == 400 and listed(address) == []
        assert put(address, "to-file", "x") == 201
    assert os.listdir(tmp_path) == ["secret"] and (tmp_path / "secret").read_text() == "the host's"
    (files / "to-folder").unlink()


@pytest.mark.slow
def test_many_files_hide_no_output_and_hold_up_no_other_client(address):
    with kernel(address) as b, ThreadPoolExecutor(1) as thread:
        b(write("of-b", "words"))
        with kernel(address) as a:
            a("os.mkdir('many')\nfor n in range(10_001): open(f'.{n}', 'w').close()\n" + write("out", "seen"))
            a("for n in range(9_000): open(f'many/{n}', 'w').close()")
            listing = thread.submit(listed, address, "many")
            assert (get(address, "out"), get(address, "of-b"), b("print(1)")) == ("seen", "words", "1\n")
            assert len(listing.result()) == 9_000
        assert len(listed(address, "many")) == 9_000


def test_uploads_come_as_bytes_chunks_notebooks_and_copies(address):
    data = bytes(range(256))
    for chunk in (1, 2, -1):
        assert put(address, "bytes", base64.b64encode(data).decode(), format="base64", chunk=chunk) == 201
    assert ask(address, "GET", "files/bytes").content == data * 3
    assert (
        ask(address, "GET", "api/contents/bytes?hash=1").json()["hash"]
        == hashlib.sha256(data * 3).hexdigest()
    )
    assert ask(address, "GET", "api/contents/bytes?format=text").status_code == 400
    assert put(address, "later", "x", chunk=2) == put(address, "bad", 7) == 400
    assert [put(address, "large", "x" * 700_000, chunk=chunk) for chunk in (1, 2)] == [201, 413]
    notebook = {"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}
    assert put(address, "n.ipynb", notebook, type="notebook", format="json") == 201
    assert ask(address, "POST", "api/contents/n.ipynb/checkpoints").ok
    assert put(address, "n.ipynb", "no JSON") == 200 and get(address, "n.ipynb") == 400
    assert ask(address, "POST", "api/contents/n.ipynb/checkpoints/checkpoint").ok
    assert ask(address, "PUT", "api/contents/folder", type="directory").ok
    assert ask(address, "POST", "api/contents/folder", copy_from="n.ipynb").ok
    assert get(address, "folder/n.ipynb") == notebook
    assert listed(address) == ["bytes", "folder", "n.ipynb"]
