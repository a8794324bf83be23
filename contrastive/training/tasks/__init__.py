"""What depends on the kind of data: reading batches, validation, final results and pictures."""
