"""Corpora, the tokenizer and the token store."""
