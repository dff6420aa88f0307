"""Inspect keeps files of its own in /tmp and /var/tmp. Under Landlock those are the host's, so $TMPDIR stands in."""

MOVED = r"^/tmp(?=/[0-9A-Za-z]{22}$)|^/var/tmp(?=$|/\.[0-9a-f]{16})"  # a sample's setup script, and the tools
# The tools are a frozen Python whose editor has no setting for /tmp. It does look for this Windows module.
ADAPTER_FILE = "_internal/msvcrt.py"
ADAPTER = """
import os, pathlib
own, new = os.environ["TMPDIR"], pathlib.Path.__new__
os.environ["INSPECT_SANDBOX_TOOLS_DIR"] = f"{own}/tools"
pathlib.Path.__new__ = lambda kind, *parts: new(kind, *([own] if parts == ("/tmp",) else parts))
raise ModuleNotFoundError(__name__)
"""
