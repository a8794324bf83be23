_target_: contrastive.noise.InBatch
size: null # only a sweep over `noise` may set it, for its other jobs
