# @package _global_
defaults:
  - _common@data
  - _self_
  - override /augment: mild

data:
  kind: auto # or image or audio; it selects the `modality` group
  source:
    _target_: contrastive.data.Folder
    kind: ${data.kind}
    root: ${data.root}
    labels: ${data.labels}

recipe:
  epochs: ${oc.select:recipe.pretrained_epochs,50}
