"""A run's results, pictures and warnings: probes for items, and two-way retrieval for pairs."""
