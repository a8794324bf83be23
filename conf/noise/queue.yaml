_target_: contrastive.noise.Queue
size: ${oc.select:recipe.noise_size,4096} # the length of the queue
# true also uses in-batch negatives. null means true, unless the positives come from a momentum
# encoder or a memory bank.
with_batch: null
