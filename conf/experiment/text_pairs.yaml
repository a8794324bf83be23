# @package _global_
# Two columns of texts, with one pretrained tower for both.
defaults:
  - override /data: pairs
  - override /query_encoder: transformers
  - override /optimizer: adamw

data: {query_kind: text, key_kind: text}

query_encoder:
  name: sentence-transformers/all-MiniLM-L6-v2
  lr_scale: 1.0 # there is no projector, so optimizer.lr is the model's rate

recipe:
  projector_hidden: null
  temperature: 0.05
  nce_temperature: 0.07 # with one Z, a lower one spends a short run on evening out the anchors
  epochs: 1
  batch_size: 64
  adamw_lr: 2e-4 # chosen on validation pairs of MedQuAD and Banking77
