_target_: contrastive.noise.InBatch
size: null # ignored; it lets a sweep over `noise` set noise.size for every job
