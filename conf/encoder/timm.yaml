# @package _global_
defaults: [_fine_tuning@encoder, _self_]

encoder:
  _target_: contrastive.encoders.from_timm
  image_size: ${data.image_size}
  name: ???
  pretrained: false
  resize: auto # images: auto is the model's own way, and crop a plain centre crop
  patch_size: null # of a ViT; add any other argument of the model as in +encoder.drop_path_rate=0.1
  lora: null # a rank, such as 8: only LoRA adapters train

recipe:
  photo_size: 224
