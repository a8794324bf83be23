# For a column of vectors, which it standardises first.
defaults: [auto, _self_]

_target_: contrastive.encoders.VectorEncoder.standardizing
hidden: [256] # [] is one linear layer, and null no layer
width: null # the vectors' own
dropout: 0.0
