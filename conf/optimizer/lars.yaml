_target_: contrastive.training.optimizers.LARS
_partial_: true
lr: ${oc.select:recipe.lars_lr,0.3}
momentum: 0.9
weight_decay: 1e-6
trust: 0.001
