# @package _global_
# Wu et al. 2018: a view's positive is its own image's entry in a memory bank.
defaults:
  - override /head: nce
  - override /noise: bank

method:
  pairing:
    _target_: contrastive.methods.OwnBankRow

recipe:
  views: 1
