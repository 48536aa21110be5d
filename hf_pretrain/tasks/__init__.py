"""What each kind of task is, with no model: its rows, its labels and its metrics."""
