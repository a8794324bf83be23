_target_: torch.optim.AdamW
_partial_: true
lr: ${oc.select:recipe.adamw_lr,1e-3}
weight_decay: ${oc.select:recipe.adamw_decay,0.01}
fused: true
