_target_: contrastive.heads.Sigmoid
temperature: ${oc.select:recipe.sigmoid_temperature,0.2} # where learning starts
learn_temperature: true
bias: ${oc.select:recipe.sigmoid_bias,-8.0}
tile_size: null
fused: true
