"""Run commands as on a host that forbids some system calls: `restricted_host.py CALLS COMMANDS_AS_JSON`."""

import errno
import json
import os
import sys

from click.testing import CliRunner

from circle_kernel.cli import cli
from circle_kernel.confine import seccomp
from circle_kernel.confine.linux import PR_SET_NO_NEW_PRIVS, prctl
from circle_kernel.confine.syscalls import NUMBERS

if __name__ == "__main__":
    NUMBERS["landlock_create_ruleset"] = (444, 444)
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    os.close(seccomp.install(seccomp.Rule(name, seccomp.refuse(errno.EPERM)) for name in sys.argv[1].split()))
    results = {name: CliRunner().invoke(cli, command) for name, command in json.loads(sys.argv[2]).items()}
    print(json.dumps({name: (done.exit_code, done.stdout, done.stderr) for name, done in results.items()}))
