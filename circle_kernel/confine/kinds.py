"""The kinds of isolation, by name."""

from circle_kernel.confine.channel import Message
from circle_kernel.confine.isolation import Isolation
from circle_kernel.confine.landlock import Landlock
from circle_kernel.confine.namespaces import Namespaces
from circle_kernel.confine.world import World
from circle_kernel.records import Profile

_KINDS: dict[str, type[Isolation]] = {kind.name: kind for kind in (Namespaces, Landlock, Isolation)}


def make_isolation(name: str, profile: Profile, scratch: str, world: Message | None) -> Isolation:
    if world is None:
        return _KINDS[name](profile, scratch)
    if name != World.name:
        raise OSError(f"a disposable world needs namespaces, and the isolation is {name}")
    return World(profile, scratch, world)
