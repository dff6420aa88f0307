"""The checks that make the loopback server strict."""

import base64


class Invalid(Exception):
    pass


def demand(condition, message):
    if not condition:
        raise Invalid(message)


def fields(value, required, optional=""):
    """Refuses missing, unknown and null fields."""
    demand(isinstance(value, dict), f"not an object: {value!r}")
    for name, item in value.items():
        demand(name in f"{required} {optional}".split(), f"unknown field {name}")
        demand(item is not None, f"null field {name}")
    for name in required.split():
        demand(name in value, f"missing field {name}")
    return value


def signature(turn):
    # The first bytes differ between the two base64 alphabets.
    return base64.b64encode(b"\xfb\xff\xfe turn %d" % turn).decode()
