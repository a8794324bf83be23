# @package _global_
defaults:
  - _common@data
  - _self_
  - override /encoder: resnet18
  - override /augment: cifar

data:
  source:
    _target_: contrastive.data.Torchvision
    name: cifar10
    root: ${data.root}
    labels: ${data.labels}
  root: datasets

recipe:
  image_size: 32
  epochs: 100
