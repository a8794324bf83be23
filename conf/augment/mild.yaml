# For small networks and short runs, which learn faster from larger crops.
defaults: [cifar, _self_]

steps:
  crop:
    scale: ${oc.select:recipe.mild_crop,[0.3,1.0]}
  jitter:
    p: ${oc.select:recipe.mild_jitter,0.8}
  grayscale:
    p: ${oc.select:recipe.mild_grayscale,0.2}
