# @package _global_
# He et al. 2020; Chen et al. 2020 (v2): the positive comes from a momentum encoder, and the
# negatives from a queue of its earlier outputs.
defaults:
  - override /noise: queue

method:
  pairing:
    _target_: contrastive.methods.QueryKey
  momentum:
    _target_: contrastive.encoders.MomentumCopy
    _partial_: true
    start: ${default:}
    end: null # null keeps the momentum constant
