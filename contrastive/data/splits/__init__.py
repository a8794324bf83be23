"""Which rows train, validate and test, so that the scores on them can be trusted."""
