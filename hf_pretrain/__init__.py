"""Pre-train and fine-tune six generations of language models."""
