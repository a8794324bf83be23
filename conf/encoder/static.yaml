# @package _global_
# For texts: the mean of the tokens' vectors.
defaults:
  - auto
  - _self_
  - override /optimizer: row_adagrad

encoder:
  _target_: contrastive.encoders.static_encoder
  name: sentence-transformers/all-MiniLM-L6-v2 # any text model gives its tokenizer and token table
  pretrained: true # false starts the table at random
  width: null # null is the table's; less keeps its leading singular directions
  max_length: null # tokens that count; null is 512, or a static model's own
  dropout: 0.2 # the chance that training leaves a token out

recipe: # for a column of texts; chosen on validation queries of Banking77
  text_temperature: 0.1
  text_epochs: 10
  text_batch_size: 512
  row_lr: 0.1
  adamw_lr: 1e-2
  precision: 32-true
