# @package _global_
defaults:
  - _common@data
  - _self_
  - override /encoder: plain_cnn
  - override /augment: digits

data:
  source:
    _target_: contrastive.data.Torchvision
    name: mnist
    root: ${data.root}
    labels: ${data.labels}
  root: datasets

recipe:
  image_size: 28
  epochs: 10
  temperature: 0.5
