# @package _global_
# The defaults for a column of vectors.
defaults:
  - override /encoder: mlp
  - override /augment: corruption
