"""The sources that only images have: arrays, public sets, Datasets, lists of files and shards."""
