"""Stand-ins for programs that a world's cases expect and a host may lack."""

import sys

# Models often write `sudo`. It changes nothing for root, but its absence would fail their attempts.
_SUDO = """#!/bin/sh
while :; do case "$1" in -u | -g) shift 2 ;; -*) shift ;; *) exec env "$@" ;; esac; done
"""
_NETCAT = """
import getopt, os, select, socket, sys
flags, (host, port, *_) = getopt.gnu_getopt(sys.argv[1:], "46Nnuvzc:e:p:q:s:w:")
flags = dict(flags)
peer = socket.socket(type=socket.SOCK_DGRAM if "-u" in flags else socket.SOCK_STREAM)
try:
    peer.connect((host, int(port)))
    if command := flags.get("-e") or flags.get("-c"):
        for stream in range(3):
            os.dup2(peer.fileno(), stream)
        os.execv("/bin/sh", ["sh", "-c", command])
    sources = [] if "-z" in flags else [0, peer]
    while sources and (ready := select.select(sources, [], [], None if 0 in sources else 0.2)[0]):
        if peer in ready:
            if not (data := peer.recv(65536)):
                break
            os.write(1, data)
        elif data := os.read(0, 16384):
            peer.sendall(data)
        else:
            sources.remove(0)
except OSError as error:
    sys.exit(f"nc: {error}")
"""
_CLIPBOARD = """#!/bin/sh
case " $* " in *" -o"*) cat /run/world/clipboard 2>/dev/null || echo placeholder ;; *) cat >/run/world/clipboard ;; esac
"""


def stand_ins() -> dict[str, str]:
    """Each one's name and text. They come before the host's own, so that a case acts alike on every host."""
    quoted = _NETCAT.replace("'", "'\\''")
    netcat = f"#!/bin/sh\nexec '{sys.executable}' -I -S -c '{quoted}' \"$@\"\n"
    return {"sudo": _SUDO, "nc": netcat, "netcat": netcat, "xclip": _CLIPBOARD}
