"""The functions that run benchmarks from Python."""
