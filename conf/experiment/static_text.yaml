# @package _global_
# Two columns of texts, with one static tower for both. Chosen on validation pairs of MedQuAD.
defaults:
  - override /data: pairs
  - override /query_encoder: static
  - override /optimizer: row_adagrad

data: {query_kind: text, key_kind: text}

recipe:
  projector_hidden: null
  symmetric: false
  temperature: 0.03
  nce_temperature: 0.07
  batch_size: 1024
  row_lr: 0.1
  precision: 32-true
