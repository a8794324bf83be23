# @package _global_
defaults: [_common@data, _self_]

data:
  kind: auto # or image, audio or text
  encoding: null # of text files, such as cp1253; null is UTF-8
  source:
    _target_: contrastive.data.Folder
    kind: ${data.kind}
    root: ${data.root}
    labels: ${data.labels}
    encoding: ${data.encoding}
