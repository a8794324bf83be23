"""WebDataset tar files and Parquet files, indexed once and then read in any order."""
