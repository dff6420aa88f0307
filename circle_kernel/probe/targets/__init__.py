"""The ways to reach a target. Each runs in a worker process, which tidies up even if we are killed."""
