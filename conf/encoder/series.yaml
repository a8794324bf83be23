# @package _global_
# For time series. Each channel is standardised with the training split's statistics.
defaults: [auto, _self_]

encoder:
  _target_: contrastive.encoders.SeriesEncoder.fitted
  widths: ${default:} # each level runs at half the rate of the one before
  kernel: ${default:}
  fixed: ${default:} # features from random kernels, beside the learned ones; a multiple of 128
