"""Which rows train, validate and test, and whether the scores on them can be trusted."""
