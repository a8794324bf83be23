# @package _global_
# For rows of numbers and categories, with gaps.
defaults: [auto, _self_]

encoder:
  _target_: contrastive.encoders.RowEncoder.fitted
  hidden: ${default:}
  width: ${default:} # of the MLP
  dropout: ${default:}
  skip: ${default:} # the weight of the inputs and their bins among the features; 0 leaves them out
  bins: ${default:} # the most for one number
