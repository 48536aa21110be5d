"""Text in: reading files, training the tokenizer, the token store."""
