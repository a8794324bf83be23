_target_: contrastive.noise.Bank
size: ${recipe.noise_size} # negatives sampled per step
momentum: ${default:} # the decay of each image's moving average
weights: null # a .npy file with one positive sampling weight per training image
# true also uses in-batch negatives. null means true, unless the positives come from a momentum
# encoder or a memory bank.
with_batch: null
