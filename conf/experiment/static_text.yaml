# @package _global_
# Two columns of texts, with one static tower for both. Chosen on validation pairs of MedQuAD.
# With data=table it is encoder=static, whose recipe also has the rate.
defaults:
  - /query_encoder/static@query_encoder # not an override, which data=table would have no group for
  - override /data: pairs
  - override /encoder: static

data: {query_kind: text, key_kind: text}

recipe:
  projector_hidden: null
  symmetric: false
  pair_temperature: 0.03
  pair_batch_size: 1024
