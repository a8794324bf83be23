_target_: contrastive.noise.InBatch
size: null # ignored, so that a sweep can set noise.size for every source
