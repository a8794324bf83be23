_target_: contrastive.training.muon.Muon
_partial_: true
lr: ${recipe.muon_lr} # each step moves a layer by this fraction of its initial norm
momentum: ${default:}
iterations: ${default:} # Newton-Schulz iterations
adam_lr_scale: ${default:} # biases, norms and the head's parameters use Adam, at this multiple of lr
weight_decay: ${default:} # seldom needed, since no layer grows past its starting norm
