"""From logits to answers. This folder imports only NumPy, tokenizers and itself, so that it can run without torch."""
