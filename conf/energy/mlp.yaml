_target_: contrastive.density.MLPEnergy
_partial_: true
hidden: 64
depth: 3
bound: 10.0 # the largest correction to the noise's log density, in nats
