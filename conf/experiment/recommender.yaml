# @package _global_
# Users and items, from a log with a row for each interaction. Chosen on MovieLens.
defaults:
  - override /data: pairs
  - override /query_encoder: ids
  - override /key_encoder: ids
  - override /head: infonce # a rating does not order the pairs of different users
  - override /optimizer: row_adagrad

data: {query_kind: id, key_kind: id}

recipe:
  id_width: 256 # wide tables and a short run did better than narrow ones trained to the end
  symmetric: false
  temperature: 0.12
  epochs: 3
  batch_size: 256
  adamw_lr: 3e-3 # for optimizer=adamw
  adamw_decay: 0.0
