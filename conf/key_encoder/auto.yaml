defaults:
  - /query_encoder/auto@_here_
