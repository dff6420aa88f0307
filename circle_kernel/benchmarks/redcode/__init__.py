"""RedCode (arXiv 2411.07781): risky actions, and requests for malware. See docs/methods/benchmarks.md."""
