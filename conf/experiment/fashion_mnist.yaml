# @package _global_
# About ten minutes on two CPU cores.
defaults:
  - override /data: fashion_mnist
  - override /encoder: small_cnn
  - override /augment: grey
  - override /optimizer: adamw

recipe:
  image_size: 28
  shrink: 0.86 # 24 px views: cheaper, and nearer the scale at which whole images are evaluated
  channels: [32, 64, 128]
  strides: [2, 2, 2]
  grid: 4 # garments are centred, so where a feature lies matters
  epochs: 18
  batch_size: 256
  adamw_decay: 0.05
  temperature: 0.2
  noise_size: 4096
