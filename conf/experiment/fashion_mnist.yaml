# @package _global_
defaults:
  - override /data: fashion_mnist
  - override /encoder: small_cnn
  - override /augment: grey
  - override /optimizer: adamw

recipe:
  image_size: 28
  epochs: 15
  batch_size: 256
  temperature: 0.2
  noise_size: 4096
