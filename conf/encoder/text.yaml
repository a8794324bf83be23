# @package _global_
# For texts: encoder=transformers with a small sentence model.
defaults: [transformers, _self_]

encoder:
  name: sentence-transformers/all-MiniLM-L6-v2
