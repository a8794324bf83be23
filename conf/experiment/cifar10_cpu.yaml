# @package _global_
defaults:
  - override /data: cifar10
  - override /encoder: small_cnn
  - override /augment: mild
  - override /optimizer: adamw

recipe:
  image_size: 32
  epochs: 15
  batch_size: 256
  temperature: 0.2
  noise_size: 4096
