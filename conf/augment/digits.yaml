# For handwriting, where a flip or a tight crop would change the character.
defaults: [_views, _self_]

shrink: 1.0 # these views show the whole image, as evaluation does
steps:
  warp:
    _target_: contrastive.augment.Affine
    degrees: 15
    translate: 0.1
    scale: [0.85, 1.15]
    shear: 10
  noise: {_target_: contrastive.augment.GaussianNoise, sigma: 0.1}
