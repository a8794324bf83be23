# @package _global_
defaults: [_fine_tuning@encoder, _self_]

encoder:
  _target_: contrastive.encoders.small_cnn
  image_size: ${data.image_size}
  channels: ${oc.select:recipe.channels,[32,64,128,128]}
  strides: ${oc.select:recipe.strides,[2,2,2,1]}
  kernels: null # null is 3 x 3 throughout
  grid: ${oc.select:recipe.grid,2}
  whiten: ${oc.select:recipe.whiten,false} # the first layer sees whitened patches
  feature_layers: ${oc.select:recipe.feature_layers,1} # how many last layers make up the features
  pool_for_projector: ${oc.select:recipe.pool_for_projector,false} # it gets one mean a channel

recipe:
  adamw_lr: 6e-3
