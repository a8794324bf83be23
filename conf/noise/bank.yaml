_target_: contrastive.noise.Bank
size: ${oc.select:recipe.noise_size,4096} # negatives sampled per step
momentum: 0.5 # the decay of each image's moving average
weights: null # a .npy file with one positive sampling weight per training image
# true also uses in-batch negatives. null means true, unless the positives come from a momentum
# encoder or a memory bank.
with_batch: null
