"""Using a finished checkpoint: `predict`, `evaluate` and the word benchmarks."""
