# @package _global_
# In place of `text`, where data.positives is set. Chosen on validation queries of Banking77.
defaults:
  - override /encoder: text
  - override /augment: dropout

recipe:
  projector_hidden: null
  temperature: ${oc.select:recipe.text_temperature,0.05}
  epochs: ${oc.select:recipe.text_epochs,2}
  batch_size: ${oc.select:recipe.text_batch_size,64}
  adamw_lr: 4e-3 # a pretrained text model trains at a twentieth of this
