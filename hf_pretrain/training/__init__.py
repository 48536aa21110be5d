"""What every run shares: recipes, batches, the Trainer, optimisers, the time budget, results and the card."""
