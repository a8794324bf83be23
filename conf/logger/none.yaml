_target_: contrastive.tracking.Dashboard
