import pytest
from served import ask, put, serving


@pytest.mark.slow
def test_a_checkpoint_ends_with_its_server(tmp_path):
    for _ in range(2):
        with serving(tmp_path) as server:
            assert put(server.address, "sub/a.txt", "x") == 201
            assert ask(server.address, "GET", "api/contents/sub/a.txt/checkpoints").json() == []
            assert ask(server.address, "POST", "api/contents/sub/a.txt/checkpoints").ok
            assert len(ask(server.address, "GET", "api/contents/sub/a.txt/checkpoints").json()) == 1
