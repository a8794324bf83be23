"""A run's folder: its checkpoints, metrics and summary, and what may be replaced in it."""
