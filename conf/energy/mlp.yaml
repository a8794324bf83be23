_target_: contrastive.density.MLPEnergy
_partial_: true
hidden: 64
depth: 3
bound: 10.0 # the most that it may add to or take from the noise's log density
