# @package _global_
# Kept for commands that name it. cifar10_cpu with epochs=3 is as accurate, and sooner done.
defaults: [cifar10_cpu, _self_]

recipe:
  channels: [32, 64, 128, 128]
  epochs: 10
