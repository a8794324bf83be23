# @package _global_
# Images and captions, in either order: two frozen pretrained encoders, and a linear map from each
# into a shared space. Chosen on UCM captions.
defaults:
  - override /data: pairs
  - override /encoder: transformers
  - override /optimizer: adamw

encoder:
  name: facebook/dinov2-small
query_encoder: {freeze: all}
key_encoder: {freeze: all}

recipe:
  pooling: cls_mean
  projector_hidden: []
  projector_width: 128
  projector_standardize: true
  projector_dropout: 0.5 # with a few thousand images, overfitting is the limit
  temperature: 0.1
  epochs: 20
  batch_size: 256
  adamw_lr: 2e-3
  adamw_decay: 0.05
