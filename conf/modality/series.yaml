# @package _global_
# The defaults for time series. Chosen within the training splits of four UCR and UEA sets.
defaults:
  - override /encoder: series
  - override /augment: series

recipe:
  epochs: 40
  batch_size: 16
  temperature: 0.2
  adamw_lr: 2e-3
