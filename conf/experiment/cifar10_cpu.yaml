# @package _global_
# About fifteen minutes on two CPU cores.
defaults:
  - override /data: cifar10
  - override /encoder: small_cnn
  - override /augment: mild
  - override /optimizer: adamw

recipe:
  image_size: 32
  shrink: 0.75 # 24 px views: cheaper, and nearer the scale at which whole images are evaluated
  grid: 4
  epochs: 24
  batch_size: 256
  adamw_decay: 0.05
  temperature: 0.2
  noise_size: 4096
