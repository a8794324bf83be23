_target_: contrastive.noise.Queue
size: ${oc.select:recipe.noise_size,4096}
with_batch: false # true adds the batch's own negatives
