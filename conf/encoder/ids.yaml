# @package _global_
# For ids: an embedding table, with one vector per id in the training split.
defaults: [auto, _self_]

encoder:
  _target_: contrastive.encoders.IdEncoder
  width: ${recipe.id_width}
  init_std: ${default:}
