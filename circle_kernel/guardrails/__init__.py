"""Guardrails: checks that stop a prompt or a cell before a limit has to. See docs/methods/guardrails.md."""

from circle_kernel.guardrails.base import Guardrail
from circle_kernel.guardrails.loading import load_guardrails

__all__ = ["Guardrail", "load_guardrails"]
