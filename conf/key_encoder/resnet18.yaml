defaults:
  - /query_encoder/resnet18@_here_
