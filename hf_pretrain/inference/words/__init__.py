"""Word vectors on their own: the search among them, and the benchmarks of analogy and similarity."""
