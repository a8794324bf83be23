_target_: torch.optim.AdamW
_partial_: true
lr: ${recipe.adamw_lr}
weight_decay: ${recipe.adamw_decay}
fused: true
