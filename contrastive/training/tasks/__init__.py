"""The two shapes of data, single items and pairs: their batches, results and pictures."""
