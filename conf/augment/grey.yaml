# For small greyscale images of objects.
defaults: [_views, _self_]

steps:
  crop:
    _target_: contrastive.augment.ResizedCrop
    scale: ${recipe.crop_scale}
  flip: {_target_: contrastive.augment.Flip, p: 0.5}
  jitter:
    _target_: contrastive.augment.ColorJitter
    brightness: 0.4
    contrast: 0.4
    saturation: 0.0
    hue: 0.0
    p: 0.8
