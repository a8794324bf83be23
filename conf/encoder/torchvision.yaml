# @package _global_
defaults: [_fine_tuning@encoder, _self_]

encoder:
  _target_: contrastive.encoders.from_torchvision
  image_size: ${data.image_size}
  name: ???
  pretrained: false
  stem: auto # standard, or for ResNets small; auto is small below 64 px
  zero_init_residual: ${recipe.zero_init_residual} # a ResNet's blocks start as the identity
  lora: null # a rank, such as 8: only LoRA adapters train

recipe:
  photo_size: 224
