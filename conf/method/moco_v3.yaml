# Chen et al. 2021: a momentum encoder, a predictor and in-batch negatives. Each view is the query
# in turn.
pairing:
  _target_: contrastive.methods.QueryKey
  both_ways: true
predictor:
  _target_: contrastive.encoders.MLP
  _partial_: true
  hidden: [256]
momentum:
  _target_: contrastive.encoders.MomentumCopy
  _partial_: true
  start: ${default:}
  end: 1.0
