"""Models in and out: published weights imported, standard formats exported, and checkpoints pushed to the Hub."""
