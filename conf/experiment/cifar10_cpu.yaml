# @package _global_
# The default recipe on all of CIFAR-10, with wide features that keep the image's layout.
defaults:
  - override /data: cifar10
  - override /encoder: small_cnn
  - override /augment: mild
  - override /optimizer: muon

recipe:
  image_size: 32
  channels: [48, 96, 192, 192]
  grid: 3
  centre: false
  average_flips: false
  shrink: 0.75 # 24 px views
  mild_crop: [0.3, 1.0]
  epochs: 20
  batch_size: 256
  muon_lr: 0.05
  temperature: 0.2
  noise_size: 4096
