_target_: contrastive.heads.Debiased
temperature: ${oc.select:recipe.temperature,0.2}
learn_temperature: false
prior: 0.1 # the probability that a negative is in the anchor's class
hardness: 0.0 # above 0, hard negatives get more weight
tile_size: null # anchors per tile of the similarity matrix; null chooses for the device
fused: true # use the faster fused implementation where it applies; the result is the same
