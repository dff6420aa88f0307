"""Measuring the limits of any code interpreter from outside. docs/probe.md is the manual."""
