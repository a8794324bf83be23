# @package _global_
# The defaults for a column of images.
defaults:
  - override /encoder: small_cnn
  - override /augment: mild

recipe:
  epochs: ${oc.select:recipe.pretrained_epochs,50}
