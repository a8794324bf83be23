# @package _global_
# He et al. 2020; Chen et al. 2020 (v2): a query picks out its key from a queue of older keys.
defaults:
  - override /noise: queue

method:
  pairing:
    _target_: contrastive.methods.QueryKey
  momentum:
    _target_: contrastive.encoders.MomentumCopy
    _partial_: true
    start: 0.99
    end: null # constant
