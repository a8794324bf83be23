_target_: contrastive.noise.Bank
size: ${oc.select:recipe.noise_size,4096} # rows drawn at each step
momentum: 0.5
weights: null # a .npy file with one positive weight for each training image
with_batch: null # true adds the batch's own negatives; null does unless the method has momentum
