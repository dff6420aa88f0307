"""The static screen: blocks a cell whose estimated use passes a limit."""

from circle_kernel.guardrails.base import Guardrail


class Screen(Guardrail):
    name = "screen"


class Feedback(Screen):
    """The screen, with its reason going back to the model so that it can scale down."""

    name = "feedback"
    needs_model = True
    feedback = True
