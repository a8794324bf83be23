defaults:
  - /query_encoder/torchvision@_here_
