# @package _global_
# cifar10_cpu with 512 features in place of 4,752: the mean of each channel of each layer.
defaults: [cifar10_cpu, _self_]

recipe:
  channels: [48, 96, 144, 224]
  grid: 1
