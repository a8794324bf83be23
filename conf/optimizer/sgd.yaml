_target_: torch.optim.SGD
_partial_: true
lr: 0.06
momentum: 0.9
weight_decay: 5e-4
