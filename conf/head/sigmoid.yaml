_target_: contrastive.heads.Sigmoid
temperature: ${oc.select:recipe.sigmoid_temperature,0.2} # the initial value
learn_temperature: true
bias: ${oc.select:recipe.sigmoid_bias,-8.0}
tile_size: null # anchors per tile of the similarity matrix; null chooses for the device
fused: true # use the faster fused implementation where it applies; the result is the same
