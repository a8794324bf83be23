_target_: contrastive.heads.Sigmoid
temperature: 0.2
learn_temperature: true
bias: -8.0
tile_size: null
fused: true
