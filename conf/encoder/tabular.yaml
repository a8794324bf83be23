# @package _global_
# For rows of numbers and categories, with gaps.
defaults: [auto, _self_]

encoder:
  _target_: contrastive.encoders.RowEncoder.fitted
  hidden: ${default:}
  width: ${default:}
  dropout: ${default:}
