# Chen et al. 2020, for CIFAR-10: half the colour strength, and no blur.
defaults: [simclr, _self_]

steps:
  jitter: {brightness: 0.4, contrast: 0.4, saturation: 0.4, hue: 0.1}
  blur: {p: 0.0}
