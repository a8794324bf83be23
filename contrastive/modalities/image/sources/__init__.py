"""Where images come from: folders, tables, arrays, shards, Datasets and public sets."""
