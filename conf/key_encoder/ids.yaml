defaults:
  - /query_encoder/ids@_here_
