# @package _global_
# For two CPU cores. It is fastest on those that have bfloat16.
defaults:
  - override /data: cifar10
  - override /encoder: small_cnn
  - override /augment: mild
  - override /optimizer: muon

recipe:
  image_size: 32
  shrink: 0.75 # 24 px views: cheaper, and nearer the scale at which whole images are evaluated
  channels: [48, 96, 192, 192]
  whiten: true
  grid: 3
  feature_layers: 4
  pool_for_projector: true
  precision: auto
  epochs: 20
  batch_size: 256
  adamw_decay: 0.05
  temperature: 0.2
  noise_size: 4096
