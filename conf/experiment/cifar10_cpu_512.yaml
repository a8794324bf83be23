# @package _global_
# 512 features in less than the time of cifar10_cpu: the mean of each channel of each layer.
defaults: [cifar10_cpu, _self_]

recipe:
  image_size: 40 # more positions to average over
  shrink: 0.6 # 24 px views
  channels: [32, 96, 160, 224]
  grid: 1
  average_flips: true
  mild_flip: 0.0
  mild_strength: 0.6
  mild_hue: 0.15
  mild_grayscale: 0.3
  temperature: 0.15
  muon_lr: 0.1
  epochs: 12
