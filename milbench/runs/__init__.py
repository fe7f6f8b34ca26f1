"""Running benchmarks: one run, and the scheduling of many."""
