# @package _global_
# A user's next item from their earlier ones, given a log. Chosen on validation rows of MovieLens.
defaults:
  - override /data: pairs
  - override /query_encoder: id_lists
  - override /key_encoder: ids
  - override /head: infonce # a rating does not order the pairs of different users
  - override /optimizer: row_adagrad

data: {query_kind: id, key_kind: id, history: true}

recipe:
  id_width: 256
  recency: 0.5
  symmetric: false
  temperature: 0.1
  epochs: 3
  batch_size: 256
  row_lr: 0.02
