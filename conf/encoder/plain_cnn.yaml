# @package _global_
# small_cnn without its options, trained by AdamW on views of full size. It suits tiny images.
defaults: [small_cnn, _self_]

encoder:
  _target_: contrastive.encoders.plain_cnn
