"""The fast clock: time that code only waits out is skipped. docs/methods/speed.md gives the rules.

`plain` tells whether code could notice a jump, and `loops` finds the loops whose passes are all alike.
`rewrite` applies both to each cell. `shifted` holds the clocks and the waits that the code then calls.
`skipper`, in the warden, makes each jump. The two processes share a `clock_state`.
"""
