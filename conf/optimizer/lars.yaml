_target_: contrastive.training.optimizers.LARS
_partial_: true
lr: ${recipe.lars_lr}
momentum: ${default:}
weight_decay: ${default:}
trust: ${default:}
