# @package _global_
# Wu et al. 2018: one view picks out its image's row in a memory bank.
defaults:
  - override /head: nce
  - override /noise: bank

method:
  pairing:
    _target_: contrastive.methods.OwnBankRow

recipe:
  views: 1
