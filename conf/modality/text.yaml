# @package _global_
# The defaults for a column of texts.
defaults:
  - override /encoder: text
  - override /augment: dropout

recipe:
  projector_hidden: null
  temperature: 0.05
  epochs: 1
  batch_size: 64
