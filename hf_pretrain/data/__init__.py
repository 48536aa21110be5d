"""From a path to rows and to examples: sources, tables, the layout of each tool's files, and splitting."""
