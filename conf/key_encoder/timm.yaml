defaults:
  - /query_encoder/timm@_here_
