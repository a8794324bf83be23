# @package _global_
# About ten minutes on two CPU cores that have bfloat16, and longer on others.
defaults:
  - override /data: fashion_mnist
  - override /encoder: small_cnn
  - override /augment: grey
  - override /optimizer: muon

recipe:
  image_size: 28
  shrink: 0.86 # 24 px views: cheaper, and nearer the scale at which whole images are evaluated
  channels: [48, 96, 192]
  strides: [2, 2, 2]
  grid: 4 # garments are centred, so where a feature lies matters
  whiten: true
  feature_layers: 3
  pool_for_projector: true
  precision: auto
  epochs: 14
  batch_size: 256
  adamw_decay: 0.05
  temperature: 0.2
  noise_size: 4096
