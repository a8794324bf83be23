# @package _global_
# WebDataset tar files or Parquet files: a folder, one shard, or 'train-{000..099}.tar'.
defaults: [_common@data, _self_]

data:
  # tar member or Parquet column names; null looks for the common ones, and none ignores one
  columns:
    image: null
    label: null
    split: null
    group: null
  shuffle_window: null # the number of samples that are shuffled together; null is about 512 MB
  source:
    _target_: contrastive.data.Shards
    root: ${data.root}
    labels: ${data.labels}
    columns: ${data.columns}
    cache_dir: ${data.cache_dir}
    shuffle_window: ${data.shuffle_window}
