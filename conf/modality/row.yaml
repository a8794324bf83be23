# @package _global_
# The defaults for rows of numbers and categories.
defaults:
  - override /encoder: tabular
  - override /augment: corruption

recipe:
  temperature: 0.5
  epochs: 10
