# @package _global_
# Bardes et al. 2022: views attract, and each column of a wide expander must vary on its own.
defaults:
  - override /head: vicreg

method:
  pairing:
    _target_: contrastive.methods.AllViews

recipe:
  projector_hidden: [512, 512]
  projector_width: 512
