_target_: contrastive.training.muon.Muon
_partial_: true
lr: ${oc.select:recipe.muon_lr,0.05} # each step moves a layer by this fraction of its initial norm
momentum: 0.9
iterations: 3 # Newton-Schulz iterations
adam_lr_scale: 0.1 # biases, norms and the head's parameters use Adam, at this multiple of lr
weight_decay: 0.0 # seldom needed, since no layer grows past its starting norm
