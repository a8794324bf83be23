# For small networks and short runs, which learn faster from larger crops.
defaults: [cifar, _self_]

steps:
  crop:
    scale: ${oc.select:recipe.mild_crop,[0.3,1.0]}
  flip:
    p: ${oc.select:recipe.mild_flip,0.5}
  jitter:
    brightness: ${oc.select:recipe.mild_strength,0.4}
    contrast: ${oc.select:recipe.mild_strength,0.4}
    saturation: ${oc.select:recipe.mild_strength,0.4}
    hue: ${oc.select:recipe.mild_hue,0.1}
    p: ${oc.select:recipe.mild_jitter,0.8}
  grayscale:
    p: ${oc.select:recipe.mild_grayscale,0.2}
