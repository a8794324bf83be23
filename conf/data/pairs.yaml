# @package _global_
# A table of pairs: images and captions, questions and answers, users and items.
defaults:
  - _common@data
  - /query_encoder: auto
  - /key_encoder: auto
  - _self_
  - override /method: pairs
  - override /augment: none

data:
  query: null # the name of the query column
  key: null # the name of the column that holds each query's positive
  negatives: null # a column of hard negatives
  query_kind: auto # or image, text, vector or id
  key_kind: auto
  log_q: auto # correct scores for each item's popularity; auto does so for id columns
  image_dir: null # the folder that image paths are relative to; null is the table's folder
  shuffle_window: null # for shards: the number of samples that are shuffled together
  test_fraction: 0.1
  validation_fraction: ${oc.select:recipe.validation_fraction,0.05}

# Use one encoder for both columns. auto does so if they are of the same kind (except ids), unless
# key_encoder differs from query_encoder.
share_towers: auto

# One per tower. auto is a linear layer, or no projector if neither encoder reads images, their
# widths are equal and at least one of them trains.
projector:
  hidden: ${oc.select:recipe.projector_hidden,auto} # [] is one linear layer; null is no projector
  out_width: ${oc.select:recipe.projector_width,auto}
  dropout: ${oc.select:recipe.projector_dropout,0.0}
  standardize: ${oc.select:recipe.projector_standardize,false}

recipe:
  epochs: 10
  batch_size: 64
  temperature: 0.1
  adamw_lr: 1e-3
