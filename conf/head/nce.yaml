_target_: contrastive.heads.NCE
temperature: ${recipe.temperature}
learn_temperature: false
# Noise samples that each positive is weighed against. auto is 1024 with log_z=anchor or batch,
# and otherwise null, which is its number of negatives.
noise_ratio: auto
log_z: ${recipe.log_z} # or batch, learned, moving_average, or a fixed number
z_start: estimate # for log_z=learned; or best, where the first batch's loss is least
z_rate: null # for log_z=learned: its own learning rate, up to 1; null leaves it to the optimizer
z_momentum: ${default:} # the decay for log_z=moving_average
tile_size: null # anchors per tile of the similarity matrix; null chooses for the device
fused: true # use the faster fused implementation where it applies; the result is the same
