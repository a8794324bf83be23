# @package _global_
# For two CPU cores. It is fastest on those that have bfloat16.
defaults:
  - override /data: fashion_mnist
  - override /encoder: small_cnn
  - override /augment: grey
  - override /optimizer: muon

recipe:
  image_size: 28
  shrink: 0.72 # 20 px views: cheaper, and nearer the scale at which whole images are evaluated
  crop_scale: [0.2, 1.0]
  channels: [24, 48, 80, 80]
  strides: [1, 2, 2, 1]
  grid: 7 # garments are centred, so where a feature lies matters
  feature_layers: 2
  centre: false
  average_flips: false
  epochs: 10
  batch_size: 256
  muon_lr: 0.05
  temperature: 0.2
  noise_size: 4096
