"""InfiAgent-DABench: data-analysis questions with exact answers. See docs/methods/benchmarks.md."""
