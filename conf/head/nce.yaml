# Gutmann and Hyvarinen 2012: k noise samples for each positive, and one learned Z.
_target_: contrastive.heads.NCE
temperature: ${recipe.nce_temperature}
learn_temperature: false
# Noise samples that each positive is weighed against. auto is 1024 with log_z=anchor or batch,
# and otherwise null, which is its number of negatives.
noise_ratio: auto
log_z: ${default:} # learned; or moving_average, batch, anchor or a fixed number
z_steps: ${default:} # for log_z=learned: its most steps on a batch; 0 leaves it to the optimizer
z_start: estimate # for log_z=learned; or best, where the first batch's loss is least
z_rate: null # for log_z=learned: a rate, up to 1, for gradient steps in place of z_steps
z_momentum: ${default:} # the decay for log_z=moving_average
tile_size: null # anchors per tile of the similarity matrix; null chooses for the device
fused: true # use the faster fused implementation where it applies; the result is the same
