# A Z for each anchor and a large ratio of noise to data, whose limit is InfoNCE.
defaults: [nce, _self_]

temperature: ${recipe.temperature}
log_z: anchor
