# Caron et al. 2020: two large crops, and several small ones that cost little.
defaults: [simclr, _self_]

steps:
  crop: {scale: [0.14, 1.0]}
small_count: 4
small_steps:
  crop: {_target_: contrastive.augment.ResizedCrop, scale: [0.05, 0.14]}
