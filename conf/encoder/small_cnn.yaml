# @package _global_
defaults: [_fine_tuning@encoder, _self_]

encoder:
  _target_: contrastive.encoders.small_cnn
  image_size: ${data.image_size}
  channels: ${oc.select:recipe.channels,[32,64,128,128]}
  strides: ${oc.select:recipe.strides,[2,2,2,1]}
  kernels: ${oc.select:recipe.kernels,null} # null is 3 x 3 in every layer
  grid: ${oc.select:recipe.grid,2} # feature maps are pooled to grid x grid
  whiten: ${oc.select:recipe.whiten,false} # whiten the first layer's input patches
  # the features are the pooled maps of this many final layers
  feature_layers: ${oc.select:recipe.feature_layers,1}
  # give the projector only the last layer's global average pool
  pool_for_projector: ${oc.select:recipe.pool_for_projector,false}
  # in eval mode, average the features of an image and of its mirror image
  average_flips: ${oc.select:recipe.average_flips,false}

recipe:
  adamw_lr: 6e-3
