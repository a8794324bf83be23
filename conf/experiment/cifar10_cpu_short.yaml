# @package _global_
# cifar10_cpu with a narrower network and fewer epochs, in about a third of its time.
defaults:
  - override /data: cifar10
  - override /encoder: small_cnn
  - override /augment: mild
  - override /optimizer: muon

recipe:
  image_size: 32
  shrink: 0.75 # 24 px views: cheaper, and nearer the scale at which whole images are evaluated
  whiten: true
  grid: 3
  feature_layers: 4
  pool_for_projector: true
  precision: auto
  epochs: 10
  batch_size: 256
  adamw_decay: 0.05
  temperature: 0.2
  noise_size: 4096
