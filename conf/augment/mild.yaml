# For small networks and short runs, which learn faster from larger crops.
defaults: [cifar, _self_]

steps:
  crop:
    scale: ${recipe.mild_crop}
  flip:
    p: ${recipe.mild_flip}
  jitter:
    brightness: ${recipe.mild_strength}
    contrast: ${recipe.mild_strength}
    saturation: ${recipe.mild_strength}
    hue: ${recipe.mild_hue}
    p: ${recipe.mild_jitter}
  grayscale:
    p: ${recipe.mild_grayscale}
