defaults:
  - /query_encoder/mlp@_here_
