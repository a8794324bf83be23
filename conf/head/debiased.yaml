_target_: contrastive.heads.Debiased
temperature: ${recipe.temperature}
learn_temperature: false
prior: ${default:} # the probability that a negative is in the anchor's class
hardness: ${default:} # above 0, hard negatives get more weight
tile_size: null # anchors per tile of the similarity matrix; null chooses for the device
fused: true # use the faster fused implementation where it applies; the result is the same
