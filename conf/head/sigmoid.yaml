_target_: contrastive.heads.Sigmoid
temperature: ${recipe.sigmoid_temperature} # the initial value
learn_temperature: true
bias: ${recipe.sigmoid_bias}
tile_size: null # anchors per tile of the similarity matrix; null chooses for the device
fused: true # use the faster fused implementation where it applies; the result is the same
