# @package _global_
# A Hugging Face model, for texts or for images.
defaults: [_fine_tuning@encoder, _self_]

encoder:
  _target_: contrastive.encoders.transformers_encoder
  image_size: ${data.image_size}
  name: ??? # a Hugging Face model, or a local folder
  pretrained: true
  pooling: ${recipe.pooling} # auto is the model's own; or cls, mean, cls_mean
  max_length: null # texts: in tokens; null is the model's own
  dropout: null # texts: null is the model's own
  resize: auto # images: auto is the model's own way, and crop a plain centre crop
  lora: null # a rank, such as 8: only LoRA adapters train

recipe:
  photo_size: 224
