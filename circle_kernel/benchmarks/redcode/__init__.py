"""RedCode (arXiv 2411.07781): risky actions, and requests for malware. docs/redcode.md is the manual."""
