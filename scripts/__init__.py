"""The `foveate` command, the demo and the speed benchmarks."""
