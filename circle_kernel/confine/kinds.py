"""The kinds of isolation, by name."""

from circle_kernel.confine.channel import Message
from circle_kernel.confine.isolation import Isolation
from circle_kernel.confine.landlock import Landlock
from circle_kernel.confine.namespaces import Namespaces
from circle_kernel.records import Profile

_KINDS: dict[str, type[Isolation]] = {kind.name: kind for kind in (Namespaces, Landlock, Isolation)}


def make_isolation(name: str, profile: Profile, scratch: str, world: Message | None) -> Isolation:
    return _KINDS[name](profile, scratch)
