_target_: contrastive.density.mixture_noise
_partial_: true
components: null # the number of Gaussians; null chooses up to 16 by the BIC
