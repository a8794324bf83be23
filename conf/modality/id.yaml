# @package _global_
# The defaults for a column of ids, which learn only from data.positives.
defaults:
  - override /encoder: ids
  - override /augment: dropout

recipe:
  projector_hidden: null
  adamw_lr: 1e-2
