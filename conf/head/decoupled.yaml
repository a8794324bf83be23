_target_: contrastive.heads.Decoupled
temperature: ${oc.select:recipe.temperature,0.2}
learn_temperature: false
tile_size: null # anchors per tile of the similarity matrix; null chooses for the device
fused: true # use the faster fused implementation where it applies; the result is the same
