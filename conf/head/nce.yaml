_target_: contrastive.heads.NCE
temperature: ${oc.select:recipe.temperature,0.2}
learn_temperature: false
log_z: learned # or moving_average, or a fixed number
z_momentum: 0.9 # the decay for log_z=moving_average
tile_size: null # anchors per tile of the similarity matrix; null chooses for the device
fused: true # use the faster fused implementation where it applies; the result is the same
