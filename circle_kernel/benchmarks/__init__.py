"""The benchmarks that ship with the package. The core reaches them only by entry point."""
