"""Agents' logs. Each format has an adapter that gives the one `shape`. See docs/reference/inputs.md."""
