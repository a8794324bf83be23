# @package _global_
defaults:
  - _common@data
  - _self_
  - override /encoder: resnet18
  - override /augment: simclr

data:
  source:
    _target_: contrastive.data.Torchvision
    name: stl10
    root: ${data.root}
    labels: ${data.labels}
  root: datasets

recipe:
  image_size: 96
  epochs: 100
