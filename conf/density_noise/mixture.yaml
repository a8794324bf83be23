_target_: contrastive.density.mixture_noise
_partial_: true
components: null # null chooses up to 16 by the BIC
