"""What is built on whole runs: the demo, scoring, comparing and exploring."""
