# @package _global_
defaults: [_fine_tuning@encoder, _self_]

encoder:
  _target_: contrastive.encoders.from_torchvision
  image_size: ${data.image_size}
  name: resnet18
  pretrained: false
  stem: auto # standard, or small (3 x 3, no max pooling); auto is small below 64 px
  zero_init_residual: ${recipe.zero_init_residual} # a ResNet's blocks start as the identity
  lora: null # a rank, such as 8: only LoRA adapters train

recipe:
  photo_size: 224
