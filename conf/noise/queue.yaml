_target_: contrastive.noise.Queue
size: ${oc.select:recipe.noise_size,4096}
with_batch: null # true adds the batch's own negatives; null does unless the method has momentum
