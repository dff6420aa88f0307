"""Saying why a program failed, where the cause is something that Landlock cannot allow safely."""

import re

_TEMPORARY = r"(?<![\w/.])/(?:var/)?tmp\b"
# How programs report each refusal. Their words decide nothing but this explanation.
_CAUSES = {
    r"Network is unreachable|Failed to connect to|Couldn't connect to": (
        "there is no network, not even a loopback, because that would be the host's. Use a Unix socket"
    ),
    rf"{_TEMPORARY}.{{0,200}}Permission denied|Permission denied: '{_TEMPORARY}": (
        "/tmp and /var/tmp are the host's, and are refused. Use $TMPDIR"
    ),
}


def explain_refusal(output: str) -> str | None:
    for symptom, cause in _CAUSES.items():
        if re.search(symptom, output):
            return f"Under Landlock {cause}, or isolation by namespaces (`circle-kernel doctor` says how)."
    return None
