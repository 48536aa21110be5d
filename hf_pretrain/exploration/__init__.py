"""Looking inside a model. Each function returns what it found, and draws it if asked."""
