# @package _global_
# The soonest to 65% with 512 features: a cheaper network, for one epoch.
defaults: [cifar10_cpu_512, _self_]

recipe:
  channels: [24, 48, 128, 312]
  kernels: [3, 3, 3, 1]
  projector_hidden: []
  projector_width: 128
  epochs: 1
