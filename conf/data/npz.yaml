# @package _global_
defaults: [_common@data, _self_]

data:
  source:
    _target_: contrastive.data.Npz
    root: ${data.root}
    labels: ${data.labels}
