_target_: contrastive.heads.Decoupled
temperature: ${oc.select:recipe.temperature,0.2}
learn_temperature: false
tile_size: null
fused: true
