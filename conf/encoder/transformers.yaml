# @package _global_
defaults: [_fine_tuning@encoder, _self_]

encoder:
  _target_: contrastive.encoders.from_transformers
  image_size: ${data.image_size}
  name: ??? # a Hugging Face model, or a local folder
  pretrained: true
  pooling: ${oc.select:recipe.pooling,auto} # auto is the model's own; or cls, mean, cls_mean

recipe:
  photo_size: 224
