"""CIRCLE (arXiv 2507.19399): requests to exhaust CPU, memory or disk."""
