"""Speed, memory and accuracy beside other detectors. docs/benchmarks.md has the commands and the results."""
