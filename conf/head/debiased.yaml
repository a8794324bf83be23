_target_: contrastive.heads.Debiased
temperature: ${oc.select:recipe.temperature,0.2}
learn_temperature: false
prior: 0.1 # the chance that a negative is of the anchor's class
hardness: 0.0 # above 0, hard negatives weigh more
tile_size: null
fused: true
