# @package _global_
# For lists of ids: the weighted mean of their rows in an embedding table.
defaults: [auto, _self_]

encoder:
  _target_: contrastive.encoders.IdListEncoder
  width: ${recipe.id_width}
  recency: ${recipe.recency} # the k-th id from the end has the weight k ** -recency
  max_length: ${default:} # ids at the end of a list that count
  init_std: ${default:}
