# @package _global_
defaults:
  - _common@data
  - _self_
  - override /encoder: plain_cnn
  - override /augment: digits

data:
  source:
    _target_: contrastive.data.Digits
    labels: ${data.labels}

recipe:
  image_size: 16
  epochs: 50
  batch_size: 128
  temperature: 0.5
  noise_size: 1024
  sigmoid_temperature: 2.0 # starts high: training lowers it, and small data needs it high
  sigmoid_bias: -5.0
