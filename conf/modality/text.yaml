# @package _global_
# The defaults for a column of texts. Chosen on validation queries of Banking77.
defaults:
  - override /encoder: text
  - override /augment: dropout

recipe:
  projector_hidden: null
  temperature: 0.05
  epochs: 2
  batch_size: 64
