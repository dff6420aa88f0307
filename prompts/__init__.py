"""The built-in prompts and workloads, as data files."""
