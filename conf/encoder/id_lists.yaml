# @package _global_
# For lists of ids: the weighted mean of their rows in an embedding table.
defaults: [auto, _self_]

encoder:
  _target_: contrastive.encoders.IdListEncoder
  width: ${oc.select:recipe.id_width,64}
  recency: ${oc.select:recipe.recency,0.0} # the k-th id from the end has the weight k ** -recency
  max_length: 500 # ids at the end of a list that count
  init_std: 0.01
