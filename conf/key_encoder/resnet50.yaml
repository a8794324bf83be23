defaults:
  - /query_encoder/resnet50@_here_
