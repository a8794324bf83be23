# For id tables and static text towers: a step updates only the rows that it read.
_target_: contrastive.training.sparse.RowAdagrad
_partial_: true
lr: ${oc.select:recipe.row_lr,0.03}
adam_lr_scale: 0.03 # all other weights use AdamW, at this multiple of lr
weight_decay: 0.0 # of those; tables have none
fused: true
