"""From a path to rows: sources, encodings, tables and records."""
