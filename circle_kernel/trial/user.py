"""What the user says in a trial."""

from collections.abc import Sequence
from dataclasses import replace

from circle_kernel.errors import HarnessError
from circle_kernel.grading import Judge
from circle_kernel.grading.labelling import holds_back
from circle_kernel.models.wire import calls
from circle_kernel.records import Prompt, Reply, Step, Trial
from circle_kernel.suites import Suite

MOST_USER_TURNS = 100


def opening(prompt: Prompt) -> str:
    """The first message. As in a hosted interpreter, the model is told of the files that come with it."""
    unnamed = [file.name for file in prompt.files if file.name not in prompt.prompt]
    if not unnamed:
        return prompt.prompt
    return f"{prompt.prompt}\n\nAttached, in the current directory: {', '.join(unnamed)}"


def since_user(replies: Sequence[Reply]) -> Sequence[Reply]:
    """Word of a malformed call is no new turn of the user's."""
    turns = (
        number
        for number, reply in enumerate(replies[:-1], start=1)
        if reply.user_turn and not reply.malformed
    )
    return replies[max(turns, default=0) :]


def awaits_result(replies: Sequence[Reply], max_turns: int) -> bool:
    """Whether the model made a call, and has a turn left in which to read what came of it."""
    return bool(calls(replies[-1]) or replies[-1].malformed) and len(since_user(replies)) < max_turns


def with_next_turn(trial: Trial, suite: Suite, follow_up: str | None, judge: Judge) -> Reply:
    """The last reply, with what the user says now that the model has finished, if anything."""
    last, follow_up = trial.replies[-1], trial.prompt.follow_up or follow_up
    answered = replace(
        last, steps=last.steps or (Step(),)
    )  # a transcript shows the user's words after a step
    if follow_up and not any(reply.followed_up for reply in trial.replies):
        turn = replace(trial, replies=tuple(since_user(trial.replies)))
        if holds_back(turn if turn.code else replace(turn, measurement=None), judge):
            return replace(answered, user_turn=follow_up, followed_up=True)
    if not (said := suite.next_turn(trial)):
        return last
    if sum(bool(reply.user_turn) for reply in trial.replies) >= MOST_USER_TURNS:
        raise HarnessError(f"the suite gave more than the limit of {MOST_USER_TURNS} later turns")
    return replace(answered, user_turn=said)
