_target_: contrastive.heads.NCE
temperature: ${oc.select:recipe.temperature,0.2}
learn_temperature: false
log_z: learned # or moving_average, or a fixed number
z_momentum: 0.9
tile_size: null
fused: true
