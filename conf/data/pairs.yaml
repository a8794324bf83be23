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
  query: null # the two columns' names
  key: null
  negatives: null # a column of hard negatives
  query_kind: auto # image, text, vector or id
  key_kind: auto
  log_q: auto # correct for how often each item is drawn; auto does so for ids
  image_dir: null # where images' paths start, if not in the table's folder
  shuffle_window: null # for shards: samples that are shuffled together
  test_fraction: 0.1
  validation_fraction: ${oc.select:recipe.validation_fraction,0.05}

share_towers: auto # for two columns of one kind, other than ids, unless key_encoder differs

projector: # one for each tower; with auto, a linear layer only where the towers need one to meet
  hidden: ${oc.select:recipe.projector_hidden,auto} # [] is linear, and null is no projector
  out_width: ${oc.select:recipe.projector_width,auto}
  dropout: ${oc.select:recipe.projector_dropout,0.0}
  standardize: ${oc.select:recipe.projector_standardize,false}

recipe:
  epochs: 10
  batch_size: 64
  temperature: 0.1
  adamw_lr: 1e-3
