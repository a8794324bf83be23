_target_: contrastive.heads.InfoNCE
temperature: ${recipe.temperature}
learn_temperature: false
tile_size: null # anchors per tile of the similarity matrix; null chooses for the device
fused: true # use the faster fused implementation where it applies; the result is the same
