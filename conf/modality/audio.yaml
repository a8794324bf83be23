# @package _global_
# The defaults for sounds. Chosen on four speakers of the Free Spoken Digit Dataset.
defaults:
  - override /encoder: audio
  - override /augment: audio

recipe:
  epochs: 50
  batch_size: 128
  temperature: 0.2
  adamw_lr: 2e-3
