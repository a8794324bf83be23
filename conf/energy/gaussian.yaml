_target_: contrastive.density.GaussianEnergy
_partial_: true
