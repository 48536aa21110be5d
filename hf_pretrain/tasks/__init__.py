"""Fine-tuning: one module per kind of task, with its readers, encoding, decoding and metrics."""
