# @package _global_
# 512 features in the time of cifar10_cpu: the mean of each channel of each layer.
# For better ones, train with encoder.grid=3 and then export with pca=512.
defaults: [cifar10_cpu, _self_]

recipe:
  image_size: 40 # more positions to average over
  shrink: 0.6 # 24 px views
  channels: [48, 96, 144, 224]
  grid: 1
  average_flips: true
  mild_flip: 0.0
  mild_crop: [0.25, 1.0]
  muon_lr: 0.04
  epochs: 18
