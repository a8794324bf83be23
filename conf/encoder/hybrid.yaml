# @package _global_
# For ids with data.features, where encoder=ids gives way to it: an id's row plus its features.
defaults: [ids, _self_]

encoder:
  _target_: contrastive.encoders.hybrid_encoder
  dropout: ${default:} # the chance that training leaves an id's row out, as if the item were new
  features: {} # settings of the features' encoder, as in +key_encoder.features.name=MODEL
