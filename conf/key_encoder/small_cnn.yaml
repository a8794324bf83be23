defaults:
  - /query_encoder/small_cnn@_here_
