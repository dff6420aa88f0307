"""In the harness: starting limited kernels, and running cells in them."""
