"""InfiAgent-DABench: data-analysis questions with exact answers. docs/dabench.md is the manual."""
