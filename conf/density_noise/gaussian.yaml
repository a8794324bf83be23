_target_: contrastive.density.gaussian_noise
_partial_: true
diagonal: false
spread: 1.0 # above 1, the noise is wider than the data
