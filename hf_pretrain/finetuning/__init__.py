"""The fine-tuning run: its split, its defaults, the fitting of a new head, calibration and seeds."""
