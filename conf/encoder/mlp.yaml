# @package _global_
# For vectors. The inputs are standardised first.
defaults: [auto, _self_]

encoder:
  _target_: contrastive.encoders.VectorEncoder.standardizing
  hidden: ${default:} # [] is one linear layer; null is no layers
  width: null # the output width; null is the input's
  dropout: ${default:}
