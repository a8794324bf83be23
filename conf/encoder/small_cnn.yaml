# @package _global_
defaults: [_fine_tuning@encoder, _self_]

encoder:
  _target_: contrastive.encoders.small_cnn
  image_size: ${data.image_size}
  channels: ${recipe.channels}
  strides: ${recipe.strides}
  kernels: ${recipe.kernels} # null is 3 x 3 in every layer
  grid: ${recipe.grid} # feature maps are pooled to grid x grid
  centre: ${recipe.centre} # and to one more cell, the middle of the image
  whiten: ${recipe.whiten} # whiten the first layer's input patches
  # the features are the pooled maps of this many final layers
  feature_layers: ${recipe.feature_layers}
  # give the projector only the last layer's global average pool
  pool_for_projector: ${recipe.pool_for_projector}
  # in eval mode, average the features of an image and of its mirror image; auto does so in
  # place of the views' flips, if they have any
  average_flips: ${recipe.average_flips}
