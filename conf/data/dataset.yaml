# @package _global_
defaults:
  - _common@data
  - _self_
  - override /augment: mild

data:
  source:
    _target_: contrastive.data.TorchDataset
    train:
      _target_: ???
    labels: ${data.labels}

recipe:
  epochs: ${oc.select:recipe.pretrained_epochs,50}
