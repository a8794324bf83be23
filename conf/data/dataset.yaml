# @package _global_
defaults: [_common@data, _self_]

data:
  source:
    _target_: contrastive.data.TorchDataset
    train:
      _target_: ???
    labels: ${data.labels}
