# @package _global_
defaults: [_fine_tuning@encoder, _self_]

encoder:
  _target_: contrastive.encoders.from_timm
  image_size: ${data.image_size}
  name: ???
  pretrained: false

recipe:
  photo_size: 224
