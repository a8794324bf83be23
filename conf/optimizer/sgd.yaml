_target_: torch.optim.SGD
_partial_: true
lr: ${oc.select:recipe.sgd_lr,0.06}
momentum: 0.9
weight_decay: ${oc.select:recipe.sgd_decay,5e-4}
