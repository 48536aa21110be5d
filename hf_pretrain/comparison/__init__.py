"""Ranking models on one task, beside baselines that need no pre-training."""
