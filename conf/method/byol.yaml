# @package _global_
# Grill et al. 2020: each view predicts the momentum encoder's embedding of the other.
defaults:
  - override /head: byol

method:
  pairing:
    _target_: contrastive.methods.QueryKey
    both_ways: true
  predictor:
    _target_: contrastive.encoders.MLP
    _partial_: true
    hidden: [1024]
  momentum:
    _target_: contrastive.encoders.MomentumCopy
    _partial_: true
    start: 0.996
    end: 1.0

recipe:
  projector_hidden: [1024]
  projector_width: 256
