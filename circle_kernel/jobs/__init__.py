"""What the commands do: each module is one job, which the faces call."""
