_target_: contrastive.noise.Queue
size: ${recipe.noise_size} # the length of the queue
# true also uses in-batch negatives. null means true, unless the positives come from a momentum
# encoder or a memory bank.
with_batch: null
