"""Measuring the limits of any code interpreter from outside. See docs/methods/probe.md."""
