"""The process outside each sandbox, which measures it and enforces its limits."""
