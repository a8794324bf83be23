# @package _global_
defaults: [_common@data, _self_]

data:
  kind: auto # or image or audio
  source:
    _target_: contrastive.data.Folder
    kind: ${data.kind}
    root: ${data.root}
    labels: ${data.labels}
