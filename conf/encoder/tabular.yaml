# @package _global_
# For rows of numbers and categories, with gaps.
defaults: [auto, _self_]

encoder:
  _target_: contrastive.encoders.RowEncoder.fitted
  hidden: [256, 256]
  width: 256
  dropout: 0.0
