# Chen et al. 2020, for photos.
defaults: [_views, _self_]

steps:
  crop: {_target_: contrastive.augment.ResizedCrop, scale: [0.08, 1.0]}
  flip: {_target_: contrastive.augment.Flip, p: 0.5}
  jitter:
    _target_: contrastive.augment.ColorJitter
    brightness: 0.8
    contrast: 0.8
    saturation: 0.8
    hue: 0.2
    p: 0.8
  grayscale: {_target_: contrastive.augment.Grayscale, p: 0.2}
  blur: {_target_: contrastive.augment.GaussianBlur, sigma: [0.1, 2.0], p: 0.5}
