# @package _global_
defaults: [_fine_tuning@encoder, _self_]

encoder:
  _target_: contrastive.encoders.small_cnn
  image_size: ${data.image_size}
  channels: ${oc.select:recipe.channels,[32,64,128,128]}
  strides: ${oc.select:recipe.strides,[2,2,2,1]}
  kernels: null # null is 3 x 3 throughout
  grid: ${oc.select:recipe.grid,2}

recipe:
  adamw_lr: 6e-3
