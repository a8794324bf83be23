# Grill et al. 2020: the first view is always blurred, and the second is sometimes solarised.
defaults: [simclr, _self_]

steps:
  jitter: {brightness: 0.4, contrast: 0.4, saturation: 0.2, hue: 0.1}
  blur: {p: 1.0}
per_view:
  - {}
  - blur: {_target_: contrastive.augment.GaussianBlur, sigma: [0.1, 2.0], p: 0.1}
    solarize: {_target_: contrastive.augment.Solarize, p: 0.2}
