_target_: contrastive.heads.NegativeSampling
temperature: 0.2
learn_temperature: false
tile_size: null
fused: true
