"""Measure what a model's code really does to a machine."""
