"""Limited Jupyter kernels and their monitor."""
