# @package _global_
# Images and captions, in either order: both towers of a published model, from its own alignment,
# temperature and bias. On a CPU the towers are frozen, and adapters learn on their cached features.
defaults:
  - override /data: pairs
  - override /query_encoder: transformers
  - override /key_encoder: transformers
  - override /optimizer: adamw

model: google/siglip-base-patch16-224

query_encoder:
  freeze: ${recipe.freeze}
key_encoder:
  freeze: ${recipe.freeze}

recipe:
  projector_dropout: 0.3
  epochs: 10
  batch_size: 64
  adamw_lr: 3e-4
