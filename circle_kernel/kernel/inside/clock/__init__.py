"""The fast clock: time that code only waits out is skipped. docs/speed.md gives the rules.

`loops` finds the loops that only a clock can end, and `rewrite` makes them report their deadlines. `shifted`
is what they call in the kernel. `skipper`, in the warden, decides each jump. They share a `board`.
"""
