"""Agents' logs. Each format has an adapter that gives the one `shape`. docs/logs.md is the manual."""
