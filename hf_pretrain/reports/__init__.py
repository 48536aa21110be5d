"""What is built on whole runs: the demo, and scoring any checkpoint."""
