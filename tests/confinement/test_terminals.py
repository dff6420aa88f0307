"""Code has terminals of its own. test_isolation.py shows that one of the host's is out of its reach."""

import os

import pytest
from confined import confined, printed

from circle_kernel.confine.terminals import MOST_TERMINALS
from circle_kernel.kernel.client.session import Session

ISOLATIONS = pytest.mark.parametrize("isolation", ["namespaces", "landlock"])
_ERRNO_OF = """
import errno, fcntl, os, pty, termios
def errno_of(function, *arguments):
    try:
        function(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
"""
_USE = """
import pexpect
print(errno_of(os.open, '/dev/tty', os.O_RDWR))
master, peer = pty.openpty()
os.write(master, b'typed\\n')
print(os.read(peer, 99), errno_of(fcntl.ioctl, peer, termios.TIOCSTI, b'x'))
shell = pexpect.spawn('sh', ['-c', 'stty size < /dev/tty; read word; echo got $word'], echo=False)
shell.sendline('it')
print(shell.read().split())
"""


@ISOLATIONS
def test_code_opens_a_terminal_but_starts_with_none_and_cannot_push_input(isolation):
    assert printed(confined(isolation=isolation), _ERRNO_OF, _USE).splitlines() == [
        "ENXIO",
        "b'typed\\n' EPERM",
        "[b'24', b'80', b'got', b'it']",
    ]


@ISOLATIONS
def test_only_so_many_are_open_at_once_even_if_half_closed(isolation):
    cell = f"""
for _ in range({MOST_TERMINALS + 8}):
    list(map(os.close, pty.openpty()))
ends = [errno_of(lambda: os.close(os.openpty()[0])) for _ in range({MOST_TERMINALS + 8})]
print(ends.count(None), ends[-1])
"""
    opened, last = printed(confined(isolation=isolation), _ERRNO_OF, cell).split()
    assert MOST_TERMINALS // 2 < int(opened) <= MOST_TERMINALS
    assert last == "ENOSPC"


def test_a_number_that_was_the_codes_does_not_lead_to_its_next_owner():
    with Session(confined(isolation="landlock")) as session:
        session.run(_ERRNO_OF)
        name = session.run("ends = pty.openpty(); print(os.ttyname(ends[1])); _ = list(map(os.close, ends))")
        ours = [os.openpty() for _ in range(8)]
        try:
            if name.output.strip() not in [os.ttyname(peer) for _, peer in ours]:
                pytest.skip("another program took the terminal's number")
            cell = f"print(errno_of(os.open, {name.output.strip()!r}, os.O_RDWR | os.O_NOCTTY))"
            assert session.run(cell).output == "EIO\n"
        finally:
            for end in sum(ours, ()):
                os.close(end)
