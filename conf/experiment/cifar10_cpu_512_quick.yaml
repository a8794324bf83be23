# @package _global_
# The soonest to 65% with 512 features: smaller views and a cheaper network, for one epoch.
defaults: [cifar10_cpu_512, _self_]

recipe:
  shrink: 0.4 # 16 px views
  mild_crop: [0.2, 1.0]
  mild_strength: 0.6
  mild_hue: 0.15
  mild_grayscale: 0.3
  channels: [32, 32, 96, 352]
  kernels: [3, 3, 3, 1]
  projector_hidden: []
  projector_width: 128
  temperature: 0.15
  muon_lr: 0.1
  epochs: 1
