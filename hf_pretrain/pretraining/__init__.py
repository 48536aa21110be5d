"""Pre-training: one module per family, with its examples, collator and validation. `run` ties them together."""
