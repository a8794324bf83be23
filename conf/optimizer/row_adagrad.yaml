# For id tables and static text towers: a step updates only the rows that it read.
_target_: contrastive.training.sparse.RowAdagrad
_partial_: true
lr: ${recipe.row_lr}
adam_lr_scale: ${default:} # all other weights use AdamW, at this multiple of lr
weight_decay: ${default:} # of those; tables have none
fused: true
