defaults:
  - /query_encoder/transformers@_here_
