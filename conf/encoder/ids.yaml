# @package _global_
# For ids: an embedding table, with one vector per id in the training split.
defaults: [auto, _self_]

encoder:
  _target_: contrastive.encoders.IdEncoder
  width: ${oc.select:recipe.id_width,64}
  init_std: 0.01
