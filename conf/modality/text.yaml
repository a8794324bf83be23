# @package _global_
# The defaults for a column of texts.
defaults:
  - override /encoder: text
  - override /augment: dropout

recipe:
  projector_hidden: null
  temperature: ${oc.select:recipe.text_temperature,0.05}
  epochs: ${oc.select:recipe.text_epochs,1}
  batch_size: ${oc.select:recipe.text_batch_size,64}
